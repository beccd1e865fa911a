package tidemill.bench;

import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** q3: joins each (seller, auction, category) of one category to its seller in three states. */
final class LocalItems
        extends KeyedCoProcessFunction<Long, Person, Tuple3<Long, Long, Long>, String> {
    private static final long serialVersionUID = 1L;
    private static final long CATEGORY = 10;
    private static final List<String> STATES = List.of("or", "id", "ca");

    private transient ValueState<Person> seller;
    private transient ListState<Long> waiting;

    static DataStream<String> of(Input persons, Input auctions) {
        var local = persons.readOnly(new Person.Format(true), who -> STATES.contains(who.state));
        var items =
                auctions.readOnly(
                        Numbers.of("seller", "id", "category"), auction -> auction.f2 == CATEGORY);
        return local.connect(items)
                .keyBy(person -> person.id, auction -> auction.f0, Types.LONG)
                .process(new LocalItems());
    }

    @Override
    public void open(OpenContext context) {
        var runtime = getRuntimeContext();
        seller = runtime.getState(new ValueStateDescriptor<>("seller", Types.POJO(Person.class)));
        waiting = runtime.getListState(new ListStateDescriptor<>("waiting", Types.LONG));
    }

    @Override
    public void processElement1(Person person, Context context, Collector<String> out)
            throws Exception {
        seller.update(person);
        var auctions = waiting.get().iterator();
        if (auctions.hasNext()) {
            auctions.forEachRemaining(auction -> out.collect(item(person, auction)));
            waiting.clear();
        }
    }

    @Override
    public void processElement2(
            Tuple3<Long, Long, Long> auction, Context context, Collector<String> out)
            throws Exception {
        Person person = seller.value();
        if (person == null) {
            waiting.add(auction.f1);
        } else {
            out.collect(item(person, auction.f1));
        }
    }

    private static String item(Person person, long auction) {
        Line line = new Line().add("name", person.name).add("city", person.city);
        return line.add("state", person.state).add("auction", auction).end();
    }
}
