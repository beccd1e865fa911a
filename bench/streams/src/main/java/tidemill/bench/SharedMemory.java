package tidemill.bench;

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.WriteBufferManager;

/** Gives all RocksDB stores one budget. They keep the bloom filters that Kafka Streams sets up. */
public final class SharedMemory implements RocksDBConfigSetter {
    static final String BYTES = "bench.rocksdb.bytes";

    private static Cache blocks;
    private static WriteBufferManager writeBuffers;

    @Override
    public void setConfig(String store, Options options, Map<String, Object> settings) {
        allocateOnce(Long.parseLong((String) settings.get(BYTES)));
        var table = (BlockBasedTableConfig) options.tableFormatConfig();
        table.setBlockCache(blocks);
        options.setTableFormatConfig(table);
        options.setWriteBufferManager(writeBuffers);
    }

    private static synchronized void allocateOnce(long bytes) {
        if (blocks == null) {
            blocks = new LRUCache(bytes);
            writeBuffers = new WriteBufferManager(bytes / 2, blocks);
        }
    }

    /** What is shared outlives each store. */
    @Override
    public void close(String store, Options options) {}
}
