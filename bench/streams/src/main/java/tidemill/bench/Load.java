package tidemill.bench;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Creates the topics, and fills the first with bids that are keyed by bidder.
 *
 * <p>Arguments: BROKERS BIDS_FILE PARTITIONS COMPRESSION INPUT OUTPUT...
 */
public final class Load {
    private Load() {}

    public static void main(String[] args) throws Exception {
        String brokers = args[0];
        int partitions = Integer.parseInt(args[2]);
        List<NewTopic> topics =
                Arrays.stream(args, 4, args.length)
                        .map(name -> new NewTopic(name, partitions, (short) 1))
                        .toList();
        try (Admin admin = Topics.admin(brokers)) {
            admin.createTopics(topics).all().get();
            // Answered only once the partitions have leaders, which spares the producer retries.
            Topics.ends(admin, args[4]);
        }
        fill(brokers, Path.of(args[1]), args[3], args[4]);
    }

    private static void fill(String brokers, Path bids, String compression, String topic)
            throws Exception {
        Map<String, Object> settings =
                Map.of(
                        "bootstrap.servers", brokers,
                        "compression.type", compression,
                        "batch.size", 256 << 10,
                        "linger.ms", 100);
        AtomicReference<Exception> failure = new AtomicReference<>();
        Callback note = (sent, error) -> failure.compareAndSet(null, error);
        try (var producer =
                new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
            Bid.forEach(bids, bid -> producer.send(message(topic, bid), note));
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }

    private static ProducerRecord<String, byte[]> message(String topic, Bid bid) {
        return new ProducerRecord<>(topic, null, bid.time(), bid.bidder(), bid.json());
    }
}
