package tidemill.bench;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;

/** The second stage of q4: adds to each sale its category's average price so far. */
final class CategoryAverage extends RichMapFunction<Lot, String> {
    private static final long serialVersionUID = 1L;

    private transient ValueState<Tuple2<Long, Long>> countAndTotal;

    static DataStream<String> of(DataStream<Lot> sales) {
        return sales.keyBy(sale -> sale.category, Types.LONG).map(new CategoryAverage());
    }

    @Override
    public void open(OpenContext context) {
        TypeInformation<Tuple2<Long, Long>> pair = Types.TUPLE(Types.LONG, Types.LONG);
        countAndTotal = getRuntimeContext().getState(new ValueStateDescriptor<>("sales", pair));
    }

    @Override
    public String map(Lot sale) throws Exception {
        Tuple2<Long, Long> sums = countAndTotal.value();
        if (sums == null) {
            sums = Tuple2.of(0L, 0L);
        }
        sums.f0 += 1;
        sums.f1 += sale.best;
        countAndTotal.update(sums);
        Line line = new Line().add("auction", sale.id).add("category", sale.category);
        return line.add("price", sale.best).add("average", sums.f1 / sums.f0).end();
    }
}
