package tidemill.bench;

import com.fasterxml.jackson.core.io.JsonStringEncoder;

/** Builds one line of JSON with at least one field. */
final class Line {
    /** Holds a whole bid without growing. */
    private static final int CAPACITY_CHARS = 320;

    private final StringBuilder text = new StringBuilder(CAPACITY_CHARS);

    Line add(String name, long value) {
        field(name).append(value);
        return this;
    }

    Line add(String name, String value) {
        field(name).append('"').append(JsonStringEncoder.getInstance().quoteAsString(value));
        text.append('"');
        return this;
    }

    String end() {
        return text.append("}\n").toString();
    }

    private StringBuilder field(String name) {
        return text.append(text.isEmpty() ? "{\"" : ",\"").append(name).append("\":");
    }
}
