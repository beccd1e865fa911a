// The little JSON that the operator needs. It avoids <stdio.h>, which would import WASI preview 1.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A sign and 19 digits.
#define JSON_INTEGER_BYTES_MAX 20
// Two quotes, and every byte written as \u00XX.
#define JSON_TEXT_BYTES_MAX(length) (2 + 6 * (length))

// Reads all of `text` as one integer. False if it is anything else, or does not fit.
bool json_read_integer(const uint8_t *text, size_t length, int64_t *value);

// These write at `out`, and return the end of what they wrote.
uint8_t *json_write_raw(uint8_t *out, const char *raw);
uint8_t *json_write_integer(uint8_t *out, int64_t value);
uint8_t *json_write_text(uint8_t *out, const uint8_t *text, size_t length);
