package tidemill.bench;

import java.io.IOException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.fs.Path;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.LookupTableSource;
import org.apache.flink.table.connector.source.lookup.LookupFunctionProvider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.functions.LookupFunction;
import org.apache.flink.table.types.logical.RowType;

/**
 * The connector {@code lookup-file}, which holds a JSON Lines file on the heap and finds its rows by
 * one unique BIGINT column. Flink's own file system connector cannot serve a lookup join.
 */
public final class LookupFile implements DynamicTableSourceFactory {
    private static final ConfigOption<String> PATH =
            ConfigOptions.key("path").stringType().noDefaultValue();

    @Override
    public String factoryIdentifier() {
        return "lookup-file";
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of(PATH);
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of();
    }

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        String path = FactoryUtil.createTableFactoryHelper(this, context).getOptions().get(PATH);
        return new Source(path, (RowType) context.getPhysicalRowDataType().getLogicalType());
    }

    private record Source(String path, RowType type) implements LookupTableSource {
        @Override
        public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
            int keyColumn = context.getKeys()[0][0];
            return LookupFunctionProvider.of(new Lookup(path, new JsonRows(type), keyColumn));
        }

        @Override
        public DynamicTableSource copy() {
            return this;
        }

        @Override
        public String asSummaryString() {
            return path;
        }
    }

    /** Public, since generated code calls it. */
    public static final class Lookup extends LookupFunction {
        private static final long serialVersionUID = 1L;

        private final String path;
        private final JsonRows format;
        private final int keyColumn;
        private transient Map<Long, List<RowData>> rows;

        private Lookup(String path, JsonRows format, int keyColumn) {
            this.path = path;
            this.format = format;
            this.keyColumn = keyColumn;
        }

        @Override
        public Collection<RowData> lookup(RowData key) throws IOException {
            // Not in open(): a reader waits until every task has been opened.
            if (rows == null) {
                rows = load();
            }
            return rows.getOrDefault(key.getLong(0), List.of());
        }

        private Map<Long, List<RowData>> load() throws IOException {
            Map<Long, List<RowData>> loaded = new HashMap<>();
            Path file = new Path(path);
            try (var stream = file.getFileSystem().open(file);
                    var reader = format.createReader(new Configuration(), stream)) {
                for (RowData row = reader.read(); row != null; row = reader.read()) {
                    loaded.put(row.getLong(keyColumn), List.of(row));
                }
            }
            return loaded;
        }
    }
}
