package tidemill.bench;

import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KafkaStreams.State;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/**
 * Runs the running total until all its output is committed, and prints what that took as JSON.
 *
 * <p>Arguments: BROKER_PID INPUT OUTPUT KEY=VALUE...
 */
public final class Peer {
    private Peer() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        for (String setting : Arrays.copyOfRange(args, 3, args.length)) {
            String[] keyAndValue = setting.split("=", 2);
            settings.setProperty(keyAndValue[0], keyAndValue[1]);
        }
        Stopwatch stopwatch = new Stopwatch(Long.parseLong(args[0]));
        try (Admin admin = Topics.admin(settings.getProperty("bootstrap.servers"))) {
            Backlog backlog = new Backlog(admin, args[1]);
            Topology topology = topology(args[1], args[2], stopwatch, backlog);
            try (KafkaStreams streams = new KafkaStreams(topology, settings)) {
                exitIfDisturbed(streams, stopwatch);
                streams.start();
                backlog.awaitCommit(settings.getProperty("application.id"));
                System.out.println(stopwatch.elapsedAsJson());
                if (streams.metadataForLocalThreads().stream()
                        .anyMatch(thread -> thread.activeTasks().isEmpty())) {
                    exit("a thread had no partition, so a core went unused");
                }
            }
        }
    }

    private static Topology topology(
            String input, String output, Stopwatch stopwatch, Backlog backlog) {
        var rocksDb = Stores.persistentKeyValueStore(RunningTotal.STORE);
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(
                Stores.keyValueStoreBuilder(rocksDb, Serdes.Bytes(), Serdes.ByteArray())
                        .withCachingEnabled());
        builder.stream(input, Consumed.with(Serdes.Bytes(), Serdes.ByteArray()))
                .process(() -> new RunningTotal(stopwatch, backlog), RunningTotal.STORE)
                .to(output, Produced.with(Serdes.Bytes(), Serdes.ByteArray()));
        return builder.build();
    }

    /** A failure or a rebalance must end the run, not lengthen it. */
    private static void exitIfDisturbed(KafkaStreams streams, Stopwatch stopwatch) {
        streams.setUncaughtExceptionHandler(
                error -> {
                    error.printStackTrace();
                    exit("a stream thread failed");
                    return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
                });
        streams.setStateListener(
                (now, before) -> {
                    if (now == State.REBALANCING && stopwatch.isRunning()) {
                        exit("the group rebalanced while it was being timed");
                    }
                });
    }

    private static void exit(String cause) {
        System.err.println(cause);
        System.exit(1);
    }
}
