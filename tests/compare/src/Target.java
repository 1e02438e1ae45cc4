import java.util.List;
import java.util.Locale;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** The destinations that programs name. Each run has its own, told apart by the run's name. */
enum Target {
    A("%s.plain.a"),
    B("%s.plain.b"),
    /** A pattern for A and B. */
    ANY("%s.plain.*"),
    /** A queue in which higher priorities overtake. */
    RANKED("%s.ranked"),
    /** A queue that holds its producers once it has TIGHT_MESSAGES. */
    TIGHT("%s.tight"),
    TOPIC("%s.topic"),
    /** The dead-letter queue. All runs share it. */
    DEAD("ActiveMQ.DLQ");

    static final int TIGHT_MESSAGES = 3;
    /** Classic limits a queue in bytes, so all messages for TIGHT have this size. */
    static final int TIGHT_BODY_BYTES = 20_000;
    static final List<Target> QUEUES = List.of(A, B, RANKED, TIGHT, DEAD);

    private final String format;

    Target(String format) {
        this.format = format;
    }

    static Target named(String name) {
        return valueOf(name.toUpperCase(Locale.ROOT));
    }

    ActiveMQDestination in(String run) {
        String name = format.formatted(run);
        return this == TOPIC ? new ActiveMQTopic(name) : new ActiveMQQueue(name);
    }

    boolean overlaps(Target other) {
        return parts().stream().anyMatch(other.parts()::contains);
    }

    List<Target> parts() {
        return this == ANY ? List.of(A, B) : List.of(this);
    }

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
