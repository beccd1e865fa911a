package tidemill.bench;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;

/** q18: gives each bid that becomes the last of its bidder in its auction, as an upsert. */
final class LastBid extends RichFlatMapFunction<Bid, String> {
    private static final long serialVersionUID = 1L;

    /** The last bid's time, and the price and extra that settle a tie. */
    private transient ValueState<Tuple3<Long, Long, String>> rank;

    static DataStream<String> of(Input bids) {
        TypeInformation<Tuple2<Long, Long>> pair = Types.TUPLE(Types.LONG, Types.LONG);
        return bids.read(new Bid.Format(true))
                .keyBy(bid -> Tuple2.of(bid.bidder, bid.auction), pair)
                .flatMap(new LastBid());
    }

    @Override
    public void open(OpenContext context) {
        TypeInformation<Tuple3<Long, Long, String>> type =
                Types.TUPLE(Types.LONG, Types.LONG, Types.STRING);
        rank = getRuntimeContext().getState(new ValueStateDescriptor<>("rank", type));
    }

    @Override
    public void flatMap(Bid bid, Collector<String> out) throws Exception {
        var last = rank.value();
        if (last == null || follows(bid, last)) {
            rank.update(Tuple3.of(bid.time, bid.price, bid.extra));
            out.collect(bid.asLine());
        }
    }

    private static boolean follows(Bid bid, Tuple3<Long, Long, String> last) {
        if (bid.time != last.f0) {
            return bid.time > last.f0;
        }
        return bid.price != last.f1 ? bid.price > last.f1 : bid.extra.compareTo(last.f2) > 0;
    }
}
