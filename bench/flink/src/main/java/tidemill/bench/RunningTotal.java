package tidemill.bench;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;

/** Turns each (key, amount) into a line with the key's count and total so far. */
final class RunningTotal extends RichMapFunction<Tuple2<Long, Long>, String> {
    private static final long serialVersionUID = 1L;

    // One state for both numbers, so that a record costs one read and one write.
    private transient ValueState<Tuple2<Long, Long>> countAndTotal;

    static DataStream<String> of(Input input, String key, String amount) {
        return input.read(Numbers.of(key, amount))
                .keyBy(record -> record.f0, Types.LONG)
                .map(new RunningTotal());
    }

    @Override
    public void open(OpenContext context) {
        countAndTotal =
                getRuntimeContext()
                        .getState(
                                new ValueStateDescriptor<>(
                                        "totals", Types.TUPLE(Types.LONG, Types.LONG)));
    }

    @Override
    public String map(Tuple2<Long, Long> bid) throws Exception {
        Tuple2<Long, Long> sums = countAndTotal.value();
        if (sums == null) {
            sums = Tuple2.of(0L, 0L);
        }
        sums.f0 += 1;
        sums.f1 += bid.f1;
        countAndTotal.update(sums);
        return "{\"key\":\"" + bid.f0 + "\",\"count\":" + sums.f0 + ",\"total\":" + sums.f1 + "}\n";
    }
}
