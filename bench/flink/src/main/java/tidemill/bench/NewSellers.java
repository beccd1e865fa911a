package tidemill.bench;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** q8: gives each person with a (seller, time) in the tumbling window that they joined in. */
final class NewSellers extends KeyedCoProcessFunction<Long, Person, Tuple2<Long, Long>, String> {
    private static final long serialVersionUID = 1L;
    private static final long WINDOW_MILLIS = 10_000;

    /** By the window's last instant: the name if the person joined in it, and whether they sell. */
    private transient MapState<Long, Tuple2<String, Boolean>> seen;

    static DataStream<String> of(Input persons, Input auctions) {
        return persons.readTimed(new Person.Format(false), person -> person.time)
                .connect(auctions.readTimed(Numbers.of("seller", "date_time"), sale -> sale.f1))
                .keyBy(person -> person.id, sale -> sale.f0, Types.LONG)
                .process(new NewSellers());
    }

    @Override
    public void open(OpenContext context) {
        TypeInformation<Tuple2<String, Boolean>> pair = Types.TUPLE(Types.STRING, Types.BOOLEAN);
        seen = getRuntimeContext().getMapState(new MapStateDescriptor<>("seen", Types.LONG, pair));
    }

    @Override
    public void processElement1(Person person, Context context, Collector<String> out)
            throws Exception {
        long window = Tumbling.lastInstant(person.time, WINDOW_MILLIS);
        seen.put(window, Tuple2.of(person.name, soFar(window, context).f1));
    }

    @Override
    public void processElement2(Tuple2<Long, Long> auction, Context context, Collector<String> out)
            throws Exception {
        long window = Tumbling.lastInstant(auction.f1, WINDOW_MILLIS);
        var before = soFar(window, context);
        if (!before.f1) {
            seen.put(window, Tuple2.of(before.f0, true));
        }
    }

    private Tuple2<String, Boolean> soFar(long window, Context context) throws Exception {
        var stored = seen.get(window);
        if (stored != null) {
            return stored;
        }
        context.timerService().registerEventTimeTimer(window);
        return Tuple2.of(null, false);
    }

    @Override
    public void onTimer(long window, OnTimerContext context, Collector<String> out)
            throws Exception {
        var person = seen.get(window);
        seen.remove(window);
        if (person.f0 != null && person.f1) {
            Line line = new Line().add("id", context.getCurrentKey()).add("name", person.f0);
            out.collect(line.add("start", window + 1 - WINDOW_MILLIS).end());
        }
    }
}
