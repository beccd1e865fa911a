package tidemill.bench;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.Collections;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;

/** Reads whole numbers into a tuple, which Flink serialises without the reflection of a POJO. */
final class Numbers<T extends Tuple> extends JsonLines<T> {
    private static final long serialVersionUID = 1L;

    private final String[] names;

    private Numbers(String... names) {
        this.names = names;
    }

    static Numbers<Tuple2<Long, Long>> of(String first, String second) {
        return new Numbers<>(first, second);
    }

    static Numbers<Tuple3<Long, Long, Long>> of(String first, String second, String third) {
        return new Numbers<>(first, second, third);
    }

    @Override
    public TypeInformation<T> getProducedType() {
        var fields = Collections.nCopies(names.length, Types.LONG);
        return Types.TUPLE(fields.toArray(new TypeInformation<?>[0]));
    }

    @Override
    @SuppressWarnings("unchecked")
    T emptyRecord() {
        return (T) Tuple.newInstance(names.length);
    }

    @Override
    void readField(T record, String name, JsonParser value) throws IOException {
        for (int at = 0; at < names.length; at++) {
            if (name.equals(names[at])) {
                record.setField(value.getLongValue(), at);
                return;
            }
        }
    }
}
