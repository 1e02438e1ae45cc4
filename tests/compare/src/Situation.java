import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.activemq.broker.region.MessageReference;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.MessageId;

/** A step that is about to be taken, with the state of the program and of Classic. The questions that {@link Difference} asks. */
record Situation(Step step, Application application, Classic classic) {
    boolean is(Step.Verb... verbs) {
        return List.of(verbs).contains(step.verb());
    }

    Client client() {
        return application.clients.get(step.client());
    }

    Branch branch() {
        return application.branches.get(step.get("branch"));
    }

    boolean isTransacted() {
        return client().mode == Client.Mode.TRANSACTED || client().mode == Client.Mode.XA;
    }

    boolean isConnected(Client client) {
        return application.clients.containsValue(client) && !client.isUnplugged();
    }

    boolean sendsTo(Target target) {
        return is(Step.Verb.SEND) && step.target() == target;
    }

    boolean endsConnection() {
        return is(Step.Verb.CLOSE, Step.Verb.CRASH, Step.Verb.UNPLUG) || step.has("unanswered");
    }

    /** The sends that reach their destinations in this step. */
    List<Step> published() {
        return switch (step.verb()) {
            case SEND -> isTransacted() ? List.of() : List.of(step);
            case COMMIT -> List.copyOf(client().uncommitted);
            case XA_COMMIT -> branch().sends;
            default -> List.of();
        };
    }

    /** The consumers of the clients that have received something in the transaction that this step commits. */
    List<Client.Consumer> acknowledgers() {
        Stream<Client> receivers = is(Step.Verb.XA_COMMIT)
                ? branch().receivers.stream()
                : Stream.of(client()).filter(client -> !client.unacknowledged.isEmpty());
        return receivers.flatMap(client -> client.consumers.values().stream()).toList();
    }

    /** The sends of all transactions that have not ended. */
    Stream<Step> uncommitted() {
        return Stream.concat(
                application.clients.values().stream().flatMap(client -> client.uncommitted.stream()),
                application.branches.values().stream().flatMap(branch -> branch.sends.stream()));
    }

    Stream<Step> earlierSendsTo(Target target) {
        return application.history.stream().filter(earlier -> earlier.verb() == Step.Verb.SEND && earlier.target() == target);
    }

    boolean hasGroups(Target queue) {
        return earlierSendsTo(queue).anyMatch(send -> send.has("group"));
    }

    /** Whether the send is of a group that has an owner, who will get it in this step. */
    boolean goesAtOnceToItsGroupsOwner() {
        ConsumerId owner = classic.readyOwner(step.target().in(application.run), step.get("group"));
        return !isTransacted() && step.target() != Target.TIGHT && consumersOf(step.target()).stream()
                .anyMatch(consumer -> consumer.id().equals(owner) && !consumer.step().has("color"));
    }

    /** The consumers that the broker loses in this step. */
    List<Client.Consumer> leaving() {
        if (is(Step.Verb.STOP)) {
            return List.of(client().consumers.get(step.get("consumer")));
        }
        return endsConnection() ? List.copyOf(client().consumers.values()) : List.of();
    }

    /** What consumers that are cut off in this step hold behind their oldest message. */
    List<MessageReference> bystanders() {
        return is(Step.Verb.CRASH, Step.Verb.UNPLUG)
                ? leaving().stream().flatMap(gone -> classic.held(gone.id()).stream().skip(1)).toList()
                : List.of();
    }

    /** The consumers that the broker gains in this step, as the steps that open them. */
    List<Step> joining() {
        if (is(Step.Verb.PLUG)) {
            return client().consumers.values().stream().map(Client.Consumer::step).toList();
        }
        return is(Step.Verb.CONSUME) ? List.of(step) : List.of();
    }

    /** The consumers of a destination that the broker has now. */
    List<Client.Consumer> consumersOf(Target target) {
        List<Client.Consumer> found = new ArrayList<>();
        for (Client client : application.clients.values()) {
            for (Client.Consumer consumer : client.consumers.values()) {
                if (!client.isUnplugged() && consumer.step().target().overlaps(target)) {
                    found.add(consumer);
                }
            }
        }
        return found;
    }

    /** What Classic has sent the consumer and still waits to have acknowledged, in the order it was sent. */
    List<MessageId> held(Client.Consumer consumer) {
        return classic.held(consumer.id()).stream().map(MessageReference::getMessageId).toList();
    }

    boolean holdsMessages(Client.Consumer consumer) {
        return !held(consumer).isEmpty();
    }

    /** The part of what the consumer holds that comes after the message it received last, or all if it holds that no more. */
    List<MessageId> heldBeyondLastReceived(Client.Consumer consumer) {
        List<MessageId> held = held(consumer);
        List<MessageId> received = consumer.received();
        return received.isEmpty() ? held : held.subList(held.indexOf(received.get(received.size() - 1)) + 1, held.size());
    }

    /** Whether the consumer's next range acknowledgement would name a message that the broker no longer has it hold. */
    boolean hasStaleRange(Client.Consumer consumer) {
        return classic.tracks(consumer.id()) && !held(consumer).containsAll(consumer.range());
    }

    /** Whether the client has taken such a step before. */
    boolean hasEver(Step.Verb verb) {
        return application.history.stream().anyMatch(earlier -> earlier.verb() == verb && earlier.client().equals(step.client()));
    }

    /** Whether a consumer holds a message of the queue that has expired. */
    boolean hasExpiredInFlight(Target queue) {
        return consumersOf(queue).stream().flatMap(consumer -> classic.held(consumer.id()).stream()).anyMatch(MessageReference::isExpired);
    }

    boolean hasWaiting(Target queue) {
        return classic.hasWaiting(queue.in(application.run));
    }

    boolean isEmpty(Target queue) {
        return classic.size(queue.in(application.run)) == 0;
    }

    /** The branches that the client has worked in and that have not ended. */
    Stream<Branch> branchesOfClient() {
        return application.branches.values().stream().filter(branch -> branch.members.contains(client()));
    }
}
