import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Limits the topics of jobs with certain names, as hosted brokers limit everyone's. */
public final class TopicPolicy implements CreateTopicPolicy {
    private static final long MESSAGE_BYTES_MAX = 8 << 20;

    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> settings = request.configs();
        long messageBytes = Long.parseLong(settings.getOrDefault("max.message.bytes", "0"));
        if (request.topic().startsWith("tidemill-capped-") && messageBytes > MESSAGE_BYTES_MAX) {
            throw new PolicyViolationException("max.message.bytes is over " + MESSAGE_BYTES_MAX);
        }
        if (request.topic().startsWith("tidemill-expiring-") && "-1".equals(settings.get("retention.ms"))) {
            throw new PolicyViolationException("every topic needs a retention");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
