package tidemill.bench;

import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.TopicPartition;

/** The bids that wait in the input topic, and whether the job is through with them. */
final class Backlog {
    private static final long POLL_MILLIS = 5;

    private final Admin admin;
    private final String topic;
    private final Map<TopicPartition, Long> ends;
    private final CountDownLatch unprocessed;

    Backlog(Admin admin, String topic) throws ExecutionException, InterruptedException {
        this.admin = admin;
        this.topic = topic;
        ends = Topics.ends(admin, topic);
        unprocessed = new CountDownLatch((int) ends.values().stream().filter(n -> n > 0).count());
    }

    /** The topic is loaded without transactions, so every offset is a bid. */
    long bidsIn(int partition) {
        return ends.get(new TopicPartition(topic, partition));
    }

    void partitionProcessed() {
        unprocessed.countDown();
    }

    /** A group's offsets move in the transaction that holds its output. */
    void awaitCommit(String group) throws ExecutionException, InterruptedException {
        // Asking any earlier would only take CPU time from the job.
        unprocessed.await();
        while (committed(group) < ends.values().stream().mapToLong(end -> end).sum()) {
            Thread.sleep(POLL_MILLIS);
        }
    }

    private long committed(String group) throws ExecutionException, InterruptedException {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return ends.keySet().stream()
                .mapToLong(at -> offsets.get(at) == null ? 0 : offsets.get(at).offset())
                .sum();
    }
}
