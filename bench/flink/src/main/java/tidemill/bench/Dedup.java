package tidemill.bench;

import java.time.Duration;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;

/** Passes each (key, time, amount) unless its key passed less than a day before. */
final class Dedup extends RichFlatMapFunction<Tuple3<Long, Long, Long>, String> {
    private static final long serialVersionUID = 1L;
    private static final Duration WITHIN = Duration.ofDays(1);

    private transient ValueState<Long> passed;

    static DataStream<String> of(Input input) {
        return input.read(Numbers.of("k", "ts", "v"))
                .keyBy(record -> record.f0, Types.LONG)
                .flatMap(new Dedup());
    }

    @Override
    public void open(OpenContext context) {
        var state = new ValueStateDescriptor<>("passed", Types.LONG);
        // It has only the wall clock, but costs far less than a timer for each key.
        state.enableTimeToLive(StateTtlConfig.newBuilder(WITHIN).build());
        passed = getRuntimeContext().getState(state);
    }

    @Override
    public void flatMap(Tuple3<Long, Long, Long> record, Collector<String> out) throws Exception {
        Long last = passed.value();
        if (last == null || record.f1 - last >= WITHIN.toMillis()) {
            passed.update(record.f1);
            out.collect(
                    "{\"k\":" + record.f0 + ",\"ts\":" + record.f1 + ",\"v\":" + record.f2 + "}\n");
        }
    }
}
