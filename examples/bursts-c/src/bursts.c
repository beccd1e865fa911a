// Counts each key's records until it has had none for `gap_ms`, then emits {key, count, last}.
// It uses no SDK: operator.h is what `wit-bindgen c` makes of wit/operator.wit.

#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "operator.h"

typedef tidemill_operator_state_bytes_t bytes;
typedef tidemill_operator_state_borrow_value_state_t value_state;

// Settings and handles only: the host may replace the instance between any two items.
static int64_t gap_ms;
static value_state count_state, last_state;
static tidemill_operator_state_borrow_timer_t quiet;
static tidemill_operator_flow_borrow_output_t output;

static const char NOT_AN_INTEGER[] = "a stored value is not a JSON integer; drop the state, or import a corrected one";

static operator_string_t literal(const char *text) {
    operator_string_t string;
    operator_string_set(&string, text);
    return string;
}

static value_state declare_integer(const char *name) {
    tidemill_operator_state_declaration_t declaration = {
        .name = literal(name), .version = 1, .encoding = literal("json")};
    return tidemill_operator_state_borrow_value_state(tidemill_operator_state_constructor_value_state(&declaration));
}

// Leaves `value` alone if nothing is stored. False if the item has been failed.
static bool get_integer(value_state state, int64_t *value) {
    bytes stored;
    if (!tidemill_operator_state_method_value_state_get(state, &stored)) return true;
    bool readable = json_read_integer(stored.ptr, stored.len, value);
    tidemill_operator_state_bytes_free(&stored);
    if (!readable) {
        operator_string_t cause = literal(NOT_AN_INTEGER);
        tidemill_operator_flow_fail(&cause);
    }
    return readable;
}

static void put_integer(value_state state, int64_t value) {
    uint8_t text[JSON_INTEGER_BYTES_MAX];
    bytes encoded = {text, (size_t)(json_write_integer(text, value) - text)};
    tidemill_operator_state_method_value_state_put(state, &encoded);
}

static int64_t end_of_gap(int64_t last) { return last > INT64_MAX - gap_ms ? INT64_MAX : last + gap_ms; }

static void on_record(int64_t time) {
    int64_t count = 0, last = time;
    if (!get_integer(count_state, &count) || !get_integer(last_state, &last)) return;
    tidemill_operator_state_method_timer_cancel(quiet, end_of_gap(last));
    if (time > last) last = time;
    tidemill_operator_state_method_timer_set(quiet, end_of_gap(last));
    put_integer(count_state, count + 1);
    put_integer(last_state, last);
}

static void on_timer(int64_t time, bytes key) {
    int64_t count = 0, last = 0;
    if (!get_integer(count_state, &count) || !get_integer(last_state, &last)) return;
    // A timer that was set under another `gap_ms` may come after its burst has ended, or before.
    if (count == 0) return;
    if (time < end_of_gap(last)) {
        tidemill_operator_state_method_timer_set(quiet, end_of_gap(last));
        return;
    }
    tidemill_operator_state_method_value_state_clear(count_state);
    tidemill_operator_state_method_value_state_clear(last_state);

    size_t room = sizeof "{\"key\":,\"count\":,\"last\":}" + JSON_TEXT_BYTES_MAX(key.len) + 2 * JSON_INTEGER_BYTES_MAX;
    uint8_t *row = malloc(room);
    if (!row) abort();
    uint8_t *end = json_write_text(json_write_raw(row, "{\"key\":"), key.ptr, key.len);
    end = json_write_integer(json_write_raw(end, ",\"count\":"), count);
    end = json_write_integer(json_write_raw(end, ",\"last\":"), last);
    end = json_write_raw(end, "}");
    tidemill_operator_flow_method_output_emit(output, &(bytes){row, (size_t)(end - row)});
    free(row);
}

// The host writes the config with no spaces, so the one valid form can be matched as text.
static bool read_config(operator_string_t config) {
    static const char start[] = "{\"gap_ms\":";
    size_t skipped = sizeof start - 1;
    return config.len > skipped && memcmp(config.ptr, start, skipped) == 0 &&
           json_read_integer(config.ptr + skipped, config.len - skipped - 1, &gap_ms) && gap_ms > 0;
}

bool exports_tidemill_operator_processor_open(operator_string_t *config, operator_string_t *err) {
    bool valid = read_config(*config);
    operator_string_free(config);
    if (!valid) {
        operator_string_dup(err, "the config takes one whole number above zero: `config = { gap_ms = 2000 }`");
        return false;
    }
    count_state = declare_integer("count");
    last_state = declare_integer("last");
    operator_string_t timer_name = literal("quiet"), output_name = literal("main");
    quiet = tidemill_operator_state_borrow_timer(
        tidemill_operator_state_constructor_timer(&timer_name, TIDEMILL_OPERATOR_STATE_CLOCK_EVENT_TIME));
    output = tidemill_operator_flow_borrow_output(tidemill_operator_flow_constructor_output(&output_name));
    // Only keys and times are read, so the host need send no fields.
    tidemill_operator_flow_select(&(operator_list_string_t){NULL, 0});
    return true;
}

void exports_tidemill_operator_processor_process(exports_tidemill_operator_processor_batch_t *batch) {
    tidemill_operator_flow_item_t item;
    do {
        tidemill_operator_flow_next(&item);
        switch (item.tag) {
        case TIDEMILL_OPERATOR_FLOW_ITEM_EVENT:
            on_record(batch->times.ptr[item.val.event]);
            break;
        case TIDEMILL_OPERATOR_FLOW_ITEM_SINGLE:
            if (item.val.single.value.is_some) on_record(item.val.single.time);
            break;
        case TIDEMILL_OPERATOR_FLOW_ITEM_TIMER:
            on_timer(item.val.timer.time, item.val.timer.key);
            break;
        }
        tidemill_operator_flow_item_free(&item);
    } while (item.tag != TIDEMILL_OPERATOR_FLOW_ITEM_END);
    exports_tidemill_operator_processor_batch_free(batch);
}

// There has been only one version, so this just checks that each value can be read.
bool exports_tidemill_operator_migration_migrate(exports_tidemill_operator_migration_entry_t *entry,
                                                 operator_option_list_u8_t *ret, operator_string_t *err) {
    int64_t value;
    bool readable = json_read_integer(entry->value.ptr, entry->value.len, &value);
    if (readable) {
        // The bindings free the result, so the bytes move out of the entry.
        *ret = (operator_option_list_u8_t){true, entry->value};
        entry->value = (operator_list_u8_t){NULL, 0};
    } else {
        operator_string_dup(err, NOT_AN_INTEGER);
    }
    exports_tidemill_operator_migration_entry_free(entry);
    return readable;
}
