package tidemill.bench;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** The first stage of q4: offers each (auction, time, price) to its lot; gives lots that sold. */
final class WinningBids extends KeyedCoProcessFunction<Long, Lot, Tuple3<Long, Long, Long>, Lot> {
    private static final long serialVersionUID = 1L;

    /** Flink has no TTL in event time. Rounding lets an auction's unclaimed bids share a timer. */
    private static final long SWEEP_MILLIS = 10_000;

    private transient ValueState<Lot> open;

    /** The (time, price) of bids that found no open lot. */
    private transient ListState<Tuple2<Long, Long>> unclaimed;

    static DataStream<Lot> of(Input auctions, Input bids) {
        return auctions.readTimed(new Lot.Format(), lot -> lot.opens)
                .connect(bids.readTimed(Numbers.of("auction", "date_time", "price"), bid -> bid.f1))
                .keyBy(lot -> lot.id, bid -> bid.f0, Types.LONG)
                .process(new WinningBids());
    }

    @Override
    public void open(OpenContext context) {
        var runtime = getRuntimeContext();
        open = runtime.getState(new ValueStateDescriptor<>("lot", Types.POJO(Lot.class)));
        TypeInformation<Tuple2<Long, Long>> pair = Types.TUPLE(Types.LONG, Types.LONG);
        unclaimed = runtime.getListState(new ListStateDescriptor<>("unclaimed", pair));
    }

    @Override
    public void processElement1(Lot lot, Context context, Collector<Lot> out) throws Exception {
        for (var bid : unclaimed.get()) {
            lot.offer(bid.f0, bid.f1);
        }
        open.update(lot);
        context.timerService().registerEventTimeTimer(lot.expires);
    }

    @Override
    public void processElement2(Tuple3<Long, Long, Long> bid, Context context, Collector<Lot> out)
            throws Exception {
        Lot lot = open.value();
        if (lot == null) {
            unclaimed.add(Tuple2.of(bid.f1, bid.f2));
            long sweep = Tumbling.lastInstant(bid.f1, SWEEP_MILLIS);
            context.timerService().registerEventTimeTimer(sweep);
        } else if (lot.offer(bid.f1, bid.f2)) {
            open.update(lot);
        }
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<Lot> out) throws Exception {
        Lot lot = open.value();
        if (lot != null && lot.expires == time) {
            open.clear();
            if (lot.best != Lot.NO_BID) {
                out.collect(lot);
            }
        }
        if (time == Tumbling.lastInstant(time, SWEEP_MILLIS)) {
            sweep(time);
        }
    }

    private void sweep(long time) throws Exception {
        for (var bid : unclaimed.get()) {
            if (bid.f0 > time) {
                // That bid has a timer of its own.
                return;
            }
        }
        unclaimed.clear();
    }
}
