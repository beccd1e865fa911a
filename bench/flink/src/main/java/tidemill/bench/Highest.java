package tidemill.bench;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Gives the rows with the highest score in each tumbling window, with all ties: q5 and q7. */
final class Highest<T> extends KeyedProcessFunction<Long, T, T> {
    private static final long serialVersionUID = 1L;
    private static final long BID_WINDOW_MILLIS = 10_000;

    private final long windowMillis;
    private final TypeInformation<T> type;
    private final Input.Field<T> scoreOf;

    // Both are by the window's last instant. They are apart so that a loser reads one number.
    private transient MapState<Long, Long> best;
    private transient MapState<Long, List<T>> leaders;

    private Highest(long windowMillis, TypeInformation<T> type, Input.Field<T> scoreOf) {
        this.windowMillis = windowMillis;
        this.type = type;
        this.scoreOf = scoreOf;
    }

    /** Takes (auction, window start, count). */
    static DataStream<String> hotItems(DataStream<Tuple3<Long, Long, Long>> counts) {
        var type = counts.getType();
        return counts.keyBy(count -> count.f1, Types.LONG)
                .process(new Highest<>(PaneCount.SLIDE_MILLIS, type, count -> count.f2), type)
                .map(Highest::hotItem);
    }

    private static String hotItem(Tuple3<Long, Long, Long> count) {
        return new Line().add("auction", count.f0).add("start", count.f1).add("n", count.f2).end();
    }

    /** Finds each auction's leaders first, so that no one task sees every bid. */
    static DataStream<String> bids(Input bids) {
        var type = Types.POJO(Bid.class);
        return bids.readTimed(new Bid.Format(false), bid -> bid.time)
                .keyBy(bid -> bid.auction, Types.LONG)
                .process(new Highest<>(BID_WINDOW_MILLIS, type, bid -> bid.price), type)
                .keyBy(bid -> bid.time / BID_WINDOW_MILLIS, Types.LONG)
                .process(new Highest<>(BID_WINDOW_MILLIS, type, bid -> bid.price), type)
                .map(Bid::asLine);
    }

    @Override
    public void open(OpenContext context) {
        var runtime = getRuntimeContext();
        best = runtime.getMapState(new MapStateDescriptor<>("best", Types.LONG, Types.LONG));
        leaders =
                runtime.getMapState(
                        new MapStateDescriptor<>("leaders", Types.LONG, Types.LIST(type)));
    }

    @Override
    public void processElement(T row, Context context, Collector<T> out) throws Exception {
        long window = Tumbling.lastInstant(context.timestamp(), windowMillis);
        long score = scoreOf.applyAsLong(row);
        Long toBeat = best.get(window);
        if (toBeat == null) {
            context.timerService().registerEventTimeTimer(window);
        }
        if (toBeat == null || score > toBeat) {
            best.put(window, score);
            leaders.put(window, List.of(row));
        } else if (score == toBeat) {
            List<T> tied = new ArrayList<>(leaders.get(window));
            tied.add(row);
            leaders.put(window, tied);
        }
    }

    @Override
    public void onTimer(long window, OnTimerContext context, Collector<T> out) throws Exception {
        leaders.get(window).forEach(out::collect);
        best.remove(window);
        leaders.remove(window);
    }
}
