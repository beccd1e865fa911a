package tidemill.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Forwards a bidder's count and total for each bid. The DSL's aggregate would do that only with its
 * cache off; a processor keeps the cache, which spares RocksDB and the changelog most writes.
 */
final class RunningTotal implements Processor<Bytes, byte[], Bytes, byte[]> {
    static final String STORE = "totals";

    private final Stopwatch stopwatch;
    private final Backlog backlog;
    private ProcessorContext<Bytes, byte[]> context;
    private KeyValueStore<Bytes, byte[]> store;
    private long bidsLeft;

    RunningTotal(Stopwatch stopwatch, Backlog backlog) {
        this.stopwatch = stopwatch;
        this.backlog = backlog;
    }

    @Override
    public void init(ProcessorContext<Bytes, byte[]> context) {
        this.context = context;
        store = context.getStateStore(STORE);
        bidsLeft = backlog.bidsIn(context.taskId().partition());
    }

    @Override
    public void process(Record<Bytes, byte[]> bid) {
        stopwatch.startOnce();
        long count = 1;
        long total = Json.number(bid.value(), "price");
        byte[] stored = store.get(bid.key());
        if (stored != null) {
            ByteBuffer before = ByteBuffer.wrap(stored);
            count += before.getLong();
            total += before.getLong();
        }
        store.put(bid.key(), ByteBuffer.allocate(16).putLong(count).putLong(total).array());

        String key = new String(bid.key().get(), UTF_8);
        String row = "{\"key\":\"" + key + "\",\"count\":" + count + ",\"total\":" + total + "}";
        context.forward(bid.withValue(row.getBytes(UTF_8)));
        if (--bidsLeft == 0) {
            // Tidemill commits as soon as its input ends, so this must not sit out an interval.
            context.commit();
            backlog.partitionProcessed();
        }
    }
}
