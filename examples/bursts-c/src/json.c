// Reads integers, and writes integers and text, as JSON.

#include "json.h"

bool json_read_integer(const uint8_t *text, size_t length, int64_t *value) {
    bool negative = length > 0 && text[0] == '-';
    *value = 0;
    for (size_t i = negative; i < length; i++) {
        int digit = text[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, negative ? -digit : digit, value)) {
            return false;
        }
    }
    return length > (size_t)negative;
}

uint8_t *json_write_raw(uint8_t *out, const char *raw) {
    while (*raw) *out++ = (uint8_t)*raw++;
    return out;
}

static uint8_t *write_digits(uint8_t *out, uint64_t magnitude) {
    if (magnitude >= 10) out = write_digits(out, magnitude / 10);
    *out = (uint8_t)('0' + magnitude % 10);
    return out + 1;
}

uint8_t *json_write_integer(uint8_t *out, int64_t value) {
    if (value < 0) *out++ = '-';
    return write_digits(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

uint8_t *json_write_text(uint8_t *out, const uint8_t *text, size_t length) {
    static const uint8_t hex[] = "0123456789abcdef";
    *out++ = '"';
    for (size_t i = 0; i < length; i++) {
        if (text[i] < ' ' || text[i] == '"' || text[i] == '\\') {
            out = json_write_raw(out, "\\u00");
            *out++ = hex[text[i] >> 4];
            *out++ = hex[text[i] & 15];
        } else {
            *out++ = text[i];
        }
    }
    *out++ = '"';
    return out;
}
