package tidemill.bench;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;

/**
 * Reads chosen fields from each record of a JSON Lines file. It parses the file's bytes directly,
 * so no line or unused field becomes a string, and only what is read is shuffled.
 */
abstract class JsonLines<T> extends SimpleStreamFormat<T> {
    private static final long serialVersionUID = 1L;
    private static final JsonFactory JSON = new JsonFactory();

    abstract T emptyRecord();

    /** Takes the value that the parser stands at, if the job needs it. */
    abstract void readField(T record, String name, JsonParser value) throws IOException;

    @Override
    public Reader<T> createReader(Configuration config, FSDataInputStream stream)
            throws IOException {
        Stopwatch.awaitStart();
        JsonParser parser = JSON.createParser(stream);
        return new Reader<>() {
            @Override
            public T read() throws IOException {
                return parser.nextToken() == null ? null : readObject(parser);
            }

            @Override
            public void close() throws IOException {
                parser.close();
            }
        };
    }

    private T readObject(JsonParser parser) throws IOException {
        T record = emptyRecord();
        for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
            parser.nextToken();
            readField(record, name, parser);
            parser.skipChildren();
        }
        return record;
    }
}
