package tidemill.bench;

import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * The first stage of q5: turns each (auction, time) into (auction, window start, count).
 *
 * <p>Flink's own sliding window would update five windows for each bid. This updates one pane, as
 * Tidemill does, and adds panes up when a window closes.
 */
final class PaneCount
        extends KeyedProcessFunction<Long, Tuple2<Long, Long>, Tuple3<Long, Long, Long>> {
    private static final long serialVersionUID = 1L;
    private static final long SIZE_MILLIS = 10_000;
    static final long SLIDE_MILLIS = 2_000;

    /** Each pane's last instant and then its count. One value spares RocksDB an iterator. */
    private transient ValueState<long[]> state;

    static DataStream<Tuple3<Long, Long, Long>> of(Input bids) {
        return bids.readTimed(Numbers.of("auction", "date_time"), bid -> bid.f1)
                .keyBy(bid -> bid.f0, Types.LONG)
                .process(new PaneCount());
    }

    @Override
    public void open(OpenContext context) {
        state = getRuntimeContext().getState(new ValueStateDescriptor<>("panes", long[].class));
    }

    @Override
    public void processElement(
            Tuple2<Long, Long> bid, Context context, Collector<Tuple3<Long, Long, Long>> out)
            throws Exception {
        long pane = Tumbling.lastInstant(bid.f1, SLIDE_MILLIS);
        long[] stored = state.value();
        long[] panes = stored == null ? new long[0] : stored;
        int at = 0;
        while (at < panes.length && panes[at] != pane) {
            at += 2;
        }
        if (at == panes.length) {
            panes = Arrays.copyOf(panes, at + 2);
            panes[at] = pane;
            context.timerService().registerEventTimeTimer(pane);
        }
        panes[at + 1] += 1;
        state.update(panes);
    }

    @Override
    public void onTimer(long last, OnTimerContext context, Collector<Tuple3<Long, Long, Long>> out)
            throws Exception {
        long start = last + 1 - SIZE_MILLIS;
        long[] panes = state.value();
        long count = 0;
        int kept = 0;
        boolean nextHasBids = false;
        for (int at = 0; at < panes.length; at += 2) {
            boolean inWindow = panes[at] <= last;
            count += inWindow ? panes[at + 1] : 0;
            if (panes[at] >= start + SLIDE_MILLIS) {
                nextHasBids |= inWindow;
                System.arraycopy(panes, at, panes, kept, 2);
                kept += 2;
            }
        }
        out.collect(Tuple3.of(context.getCurrentKey(), start, count));
        if (kept == 0) {
            state.clear();
        } else if (kept < panes.length) {
            state.update(Arrays.copyOf(panes, kept));
        }
        if (nextHasBids) {
            context.timerService().registerEventTimeTimer(last + SLIDE_MILLIS);
        }
    }
}
