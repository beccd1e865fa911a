package tidemill.bench;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;

/** Picks a field out of a JSON object with a streaming parser. */
final class Json {
    private static final JsonFactory FACTORY = new JsonFactory();

    private Json() {}

    /** Reads no further than the field, and makes no string of the values before it. */
    static long number(byte[] object, String field) {
        try (JsonParser parser = FACTORY.createParser(object)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; parser.skipChildren()) {
                parser.nextToken();
                if (name.equals(field)) {
                    return parser.getLongValue();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        throw new IllegalArgumentException(
                "no `" + field + "` in " + new String(object, StandardCharsets.UTF_8));
    }
}
