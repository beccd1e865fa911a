package tidemill.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Holds what a read_committed reader sees in each topic to the bids: for each bid one message, with
 * its bidder's key, count and total, in that bidder's order. Prints the first difference, if any.
 *
 * <p>Arguments: BROKERS BIDS_FILE OUTPUT...
 */
public final class Check {
    private static final Duration READ_TIME_MAX = Duration.ofMinutes(2);
    private static final String ROW = "{\"key\":\"%s\",\"count\":%d,\"total\":%d}";

    private static final class Difference extends RuntimeException {
        private static final long serialVersionUID = 1L;

        Difference(String message) {
            super(message);
        }
    }

    private Check() {}

    public static void main(String[] args) throws Exception {
        Map<String, long[]> totals = totalsByBidder(Path.of(args[1]));
        for (String topic : Arrays.copyOfRange(args, 2, args.length)) {
            try {
                check(args[0], topic, totals);
            } catch (Difference difference) {
                System.out.println(topic + ": " + difference.getMessage());
                return;
            }
        }
    }

    private static Map<String, long[]> totalsByBidder(Path bids) throws IOException {
        Map<String, LongStream.Builder> prices = new HashMap<>();
        Bid.forEach(
                bids,
                bid ->
                        prices.computeIfAbsent(bid.bidder(), key -> LongStream.builder())
                                .add(bid.price()));
        Map<String, long[]> totals = new HashMap<>();
        prices.forEach((bidder, each) -> totals.put(bidder, each.build().toArray()));
        totals.values().forEach(each -> Arrays.parallelPrefix(each, Long::sum));
        return totals;
    }

    private static void check(String brokers, String topic, Map<String, long[]> totals)
            throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        readCommitted(
                brokers,
                topic,
                (key, row) -> {
                    int count = counts.merge(key, 1, Integer::sum);
                    long[] due = totals.get(key);
                    if (due == null || count > due.length) {
                        throw new Difference("key " + key + " has no bid left for " + row);
                    }
                    String expected = ROW.formatted(key, count, due[count - 1]);
                    if (!expected.equals(row)) {
                        throw new Difference(row + " should be " + expected);
                    }
                });
        totals.forEach(
                (key, due) -> {
                    int rows = counts.getOrDefault(key, 0);
                    if (rows != due.length) {
                        throw new Difference(
                                "key " + key + " has " + due.length + " bids but " + rows + " rows");
                    }
                });
    }

    private static void readCommitted(String brokers, String topic, BiConsumer<String, String> take)
            throws Exception {
        Map<TopicPartition, Long> ends;
        try (Admin admin = Topics.admin(brokers)) {
            ends = Topics.ends(admin, topic);
        }
        Map<String, Object> settings =
                Map.of(
                        "bootstrap.servers", brokers,
                        "isolation.level", "read_committed",
                        "auto.offset.reset", "earliest");
        Instant deadline = Instant.now().plus(READ_TIME_MAX);
        try (var reader =
                new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            reader.assign(ends.keySet());
            while (ends.keySet().stream().anyMatch(at -> reader.position(at) < ends.get(at))) {
                if (Instant.now().isAfter(deadline)) {
                    throw new Difference("its end is out of reach, as behind an open transaction");
                }
                for (var message : reader.poll(Duration.ofMillis(100))) {
                    take.accept(message.key(), message.value());
                }
            }
        }
    }
}
