package tidemill.bench;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;

/** Reads the columns that a query uses. A TIMESTAMP is written as milliseconds since the epoch. */
final class JsonRows extends JsonLines<RowData> {
    private static final long serialVersionUID = 1L;

    private final RowType type;
    private final Map<String, Integer> positions = new HashMap<>();
    private final LogicalTypeRoot[] kinds;

    JsonRows(RowType type) {
        this.type = type;
        kinds = new LogicalTypeRoot[type.getFieldCount()];
        for (int position = 0; position < kinds.length; position++) {
            positions.put(type.getFieldNames().get(position), position);
            kinds[position] = type.getTypeAt(position).getTypeRoot();
        }
    }

    @Override
    public TypeInformation<RowData> getProducedType() {
        return InternalTypeInfo.of(type);
    }

    @Override
    RowData emptyRecord() {
        return new GenericRowData(kinds.length);
    }

    @Override
    void readField(RowData record, String name, JsonParser value) throws IOException {
        Integer position = positions.get(name);
        if (position != null) {
            ((GenericRowData) record).setField(position, read(kinds[position], value));
        }
    }

    private static Object read(LogicalTypeRoot kind, JsonParser value) throws IOException {
        return switch (kind) {
            case BIGINT -> value.getLongValue();
            case VARCHAR -> StringData.fromString(value.getText());
            case TIMESTAMP_WITHOUT_TIME_ZONE -> TimestampData.fromEpochMillis(value.getLongValue());
            default -> throw new IOException("cannot read a column of type " + kind);
        };
    }

    @Override
    public Reader<RowData> createReader(Configuration config, FSDataInputStream stream)
            throws IOException {
        LastWindow.fileOpened();
        Reader<RowData> rows = super.createReader(config, stream);
        return new Reader<>() {
            @Override
            public RowData read() throws IOException {
                return rows.read();
            }

            // Flink closes a reader once it has passed on all of its rows.
            @Override
            public void close() throws IOException {
                rows.close();
                LastWindow.fileEnded();
            }
        };
    }
}
