import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.Predicate;
import org.apache.activemq.broker.region.MessageReference;
import org.apache.activemq.command.MessageId;

/**
 * Every case that the comparison leaves out, with its reason: where FerryMQ differs on purpose, where Classic has a fault, and
 * where Classic's own result depends on timing. Everything else must be equal. `--allow NAME` puts a case back in.
 */
enum Difference {
    // FerryMQ differs on purpose. See docs/differences.md.

    /** Classic puts what a consumer gives back behind earlier returns and ahead of the rest. FerryMQ puts it in its old place. */
    PLACE_OF_RETURNS(Handling.AVOIDED, now -> now.leaving().stream().anyMatch(consumer -> consumer.step().target().parts().stream()
            .anyMatch(queue -> !now.classic().returnKeepsOrder(consumer.id(), queue.in(now.application().run))))),

    /** Classic keeps a backlog of persistent messages apart from one of others, and reads them in turns. FerryMQ has one order. */
    MIXED_PERSISTENCE(Handling.AVOIDED, now -> {
        if (!now.is(Step.Verb.SEND)) {
            return false;
        }
        Target to = now.step().target();
        Predicate<Step> isOtherKind = send -> send.target() == to && send.has("transient") != now.step().has("transient");
        boolean meetsNoBacklog = to == Target.TOPIC
                ? now.application().subscriptions.isEmpty() && !now.isTransacted()
                : now.isEmpty(to) || !now.isTransacted() && !now.consumersOf(to).isEmpty();
        return now.uncommitted().anyMatch(isOtherKind) || !meetsNoBacklog && now.earlierSendsTo(to).anyMatch(isOtherKind);
    }),

    /** Classic's count of what a consumer has reported as received drifts, and its window with it. FerryMQ's does not. */
    WINDOW_DRIFT(Handling.ENDS_THE_RUN, now -> now.application().consumers()
            .anyMatch(consumer -> consumer.step().has("prefetch") && now.classic().windowDrift(consumer.id()) != 0)),

    /** As WINDOW_DRIFT, for a subscriber that is not durable, whose unacknowledged messages Classic only counts. */
    WINDOW_OF_A_SUBSCRIBER(Handling.AVOIDED, now -> now.is(Step.Verb.CONSUME) && now.step().target() == Target.TOPIC
            && !now.step().has("durable") && now.step().number("prefetch", 0) > 0 && now.client().mode != Client.Mode.AUTO),

    /** On Classic a group stays with its owner when an exclusive consumer comes, and its messages go to neither. */
    EXCLUSIVE_AND_GROUPS(Handling.AVOIDED, now -> now.joining().stream().anyMatch(consumer -> consumer.has("exclusive")
            && consumer.target().parts().stream().anyMatch(queue -> now.hasGroups(queue) && !now.consumersOf(queue).isEmpty()))),

    /** An exclusive consumer of higher priority starts at once on Classic. On FerryMQ it waits until the old one holds nothing. */
    EXCLUSIVE_HANDOVER(Handling.AVOIDED, now -> now.joining().stream().anyMatch(newcomer -> newcomer.has("exclusive")
            && now.consumersOf(newcomer.target()).stream().anyMatch(old -> old.step().has("exclusive") && now.holdsMessages(old)
                    && old.step().number("priority", 0) < newcomer.number("priority", 0)))),

    /** Classic gives a group to anybody at a JMSXGroupSeq of 1, and does not close a group that has no owner yet. */
    GROUP_SEQUENCE(Handling.AVOIDED, now -> now.step().number("seq", 0) == 1
            || now.step().number("seq", 0) < 0 && !now.goesAtOnceToItsGroupsOwner()
            || now.leaving().stream().flatMap(gone -> now.classic().held(gone.id()).stream()).anyMatch(held -> held.getGroupSequence() < 0)),

    /** Classic prefers the consumer with the fewest groups for every message. FerryMQ does so only for one that starts a group. */
    UNGROUPED_AMONG_GROUPS(Handling.AVOIDED, now -> now.is(Step.Verb.SEND) && now.step().target() != Target.TOPIC
            && now.earlierSendsTo(now.step().target()).anyMatch(send -> send.has("group") != now.step().has("group"))),

    /**
     * A client that closes names the last message it received. If that was another consumer's, or came before a reconnect,
     * Classic flags nothing of what the consumer holds. FerryMQ flags what is older than that message.
     */
    LAST_RECEIVED_IS_UNKNOWN(Handling.AVOIDED, now -> now.is(Step.Verb.CLOSE, Step.Verb.STOP)
            && (now.leaving().size() > 1 || now.hasEver(Step.Verb.PLUG)) && now.leaving().stream().anyMatch(now::holdsMessages)
            && now.leaving().stream().anyMatch(gone -> !gone.received().isEmpty())),

    /** When a consumer closes, Classic flags only up to the message it received last. FerryMQ flags all that it is known to have had. */
    RECEIVED_BEYOND_THE_LAST(Handling.AVOIDED, now -> now.is(Step.Verb.CLOSE, Step.Verb.STOP) && now.leaving().stream()
            .anyMatch(gone -> now.heldBeyondLastReceived(gone).stream().anyMatch(gone.received()::contains))),

    /**
     * Classic counts a delivery for all that a crashed consumer held, and FerryMQ only flags what lay behind the oldest. That
     * shows when such a message comes back again, or meets a client's limit on redeliveries, which FerryMQ also lifts once
     * after that client has reconnected.
     */
    BYSTANDERS_OF_A_CRASH(Handling.AVOIDED, now -> {
        Set<MessageId> bystanders = now.application().bystanders;
        if (now.is(Step.Verb.RECEIVE)) {
            return now.isTransacted() && now.client().limitsRedeliveries && (!bystanders.isEmpty() || now.hasEver(Step.Verb.PLUG));
        }
        return now.bystanders().stream().anyMatch(held -> held.getRedeliveryCounter() > 0)
                || now.leaving().stream().flatMap(gone -> now.held(gone).stream()).anyMatch(bystanders::contains);
    }),

    /** A full queue holds a session's later commands on FerryMQ, and only that send on Classic. */
    BEHIND_A_HELD_SEND(Handling.AVOIDED, now -> now.client() != null && now.client().isHeld()
            && (now.endsConnection() || now.is(Step.Verb.SEND) && !now.sendsTo(Target.TIGHT))),

    /** Classic lets the sends that a full queue holds go in the order they came. FerryMQ lets their sessions take turns. */
    SEVERAL_HELD_PRODUCERS(Handling.AVOIDED, now -> now.sendsTo(Target.TIGHT)
            && now.application().clients.values().stream().anyMatch(other -> other != now.client() && other.isHeld())),

    /** When held sends go on together, Classic confirms them in order. FerryMQ confirms a non-persistent one before the others are durable. */
    ORDER_OF_CONFIRMS(Handling.AVOIDED, now -> now.sendsTo(Target.TIGHT) && now.step().has("transient") && now.client().isHeld()),

    /** Classic counts uncommitted sends against a queue's limit. FerryMQ lets a commit take the queue past it. */
    UNCOMMITTED_IN_A_FULL_QUEUE(Handling.AVOIDED, now -> now.sendsTo(Target.TIGHT) && now.isTransacted()),

    /** Classic recognises a resend only by what is in its store: it delivers a topic's message twice, and hides a non-persistent one. */
    RESEND_OF_WHAT_IS_NOT_STORED(Handling.AVOIDED, now -> now.step().has("unanswered")
            && (now.step().has("transient") || now.sendsTo(Target.TOPIC))),

    /** Classic expires a subscription's messages late, and dead-letters those of subscribers that are not durable, or of none. */
    EXPIRY_ON_TOPICS(Handling.AVOIDED, now -> now.sendsTo(Target.TOPIC) && now.step().has("expires")),

    /** Classic dead-letters a topic's message once, whichever subscriber rejects it. FerryMQ does so for each durable one. */
    DEAD_LETTERS_OF_TOPICS(Handling.AVOIDED, now -> now.is(Step.Verb.CONSUME) && now.step().target() == Target.TOPIC
            && now.client().limitsRedeliveries && !(now.step().has("durable") && now.step().client().equals("c2"))),

    /** A durable noLocal subscription leaves out one connection's messages on Classic, and its client id's on FerryMQ, as in JMS 2. */
    NO_LOCAL_BY_CLIENT_ID(Handling.AVOIDED, now -> now.published().stream().anyMatch(send -> {
        Step subscription = now.application().subscriptions.get(send.client());
        return send.target() == Target.TOPIC && subscription != null && subscription.has("nolocal")
                && !(now.is(Step.Verb.SEND) && now.client().consumers.containsKey(subscription.get("consumer")));
    })),

    /** On Classic a browser makes a message expire that a consumer holds. On FerryMQ it waits for that consumer's word. */
    BROWSING_EXPIRED_MESSAGES(Handling.AVOIDED, now -> now.is(Step.Verb.BROWSE) && now.hasExpiredInFlight(now.step().target())),

    /** Classic hides from browsers what an unfinished XA branch has acknowledged. FerryMQ shows all that the queue holds. */
    BROWSING_UNCOMMITTED_ACKNOWLEDGEMENTS(Handling.AVOIDED, now -> now.is(Step.Verb.BROWSE)
            && now.application().branches.values().stream().anyMatch(branch -> !branch.receivers.isEmpty())),

    /** Classic undoes a joined branch when its founder leaves. FerryMQ does when any member is lost, and not when one closes. */
    LEAVING_A_JOINED_BRANCH(Handling.AVOIDED, now -> now.endsConnection() && now.branchesOfClient()
            .anyMatch(branch -> !branch.isPrepared && branch.members.size() > 1
                    && (branch.members.get(0) == now.client() || !now.is(Step.Verb.CLOSE)))),

    /** Classic commits a branch that the client has replayed without its acknowledgements. FerryMQ refuses one that may have had any. */
    REPLAYED_BRANCH(Handling.AVOIDED, now -> now.is(Step.Verb.UNPLUG) && now.branchesOfClient()
            .anyMatch(branch -> !branch.isPrepared && (branch.members.size() > 1 || now.hasEver(Step.Verb.CONSUME)))),

    /** The same for a local transaction that has sent, in a session that could have consumed. */
    REPLAYED_TRANSACTION(Handling.AVOIDED, now -> now.is(Step.Verb.UNPLUG) && !now.client().uncommitted.isEmpty()
            && now.hasEver(Step.Verb.CONSUME)),

    /** Classic forgets a branch that it undid when its connection ended, and answers XAER_NOTA. FerryMQ confirms the rollback. */
    ROLLBACK_OF_AN_UNDONE_BRANCH(Handling.AVOIDED, now -> now.is(Step.Verb.XA_ROLLBACK) && !now.branch().isPrepared
            && now.branch().members.stream().noneMatch(now::isConnected)),

    /** Classic begins anew a branch that it has undone, and commits the later part alone. FerryMQ refuses to commit it. */
    JOINING_AN_UNDONE_BRANCH(Handling.AVOIDED, now -> now.is(Step.Verb.XA_START) && now.branch() != null
            && now.branch().members.stream().noneMatch(now::isConnected)),

    /** Classic refuses a prepare from a connection that has not worked in the branch. FerryMQ takes it from any, as XA allows. */
    PREPARE_BY_A_STRANGER(Handling.AVOIDED, now -> now.is(Step.Verb.XA_PREPARE) && !now.branch().members.contains(now.client())),

    /**
     * The client can go on naming messages of a branch that has ended, if it had started another meanwhile. Classic then
     * ignores the acknowledgement and commits without it. FerryMQ rolls the transaction back.
     */
    STALE_RANGE(Handling.AVOIDED, now -> now.is(Step.Verb.RECEIVE) && now.client().mode == Client.Mode.XA
            && now.hasStaleRange(now.client().consumers.get(now.step().get("consumer")))),

    /**
     * A consumer's acknowledgement in a second branch spans the first one's messages. Classic gives those to both branches,
     * so that either commit removes them. FerryMQ leaves them to the first. They agree if the first commits first.
     */
    ACKNOWLEDGED_IN_TWO_BRANCHES(Handling.AVOIDED, now -> {
        if (!now.is(Step.Verb.XA_COMMIT, Step.Verb.XA_ROLLBACK)) {
            return false;
        }
        List<Branch> overlapping = now.application().branches.values().stream()
                .filter(branch -> !Collections.disjoint(branch.receivers, now.branch().receivers))
                .toList();
        return overlapping.size() > 1 && !(now.is(Step.Verb.XA_COMMIT) && overlapping.get(0) == now.branch());
    }),

    // Faults of Classic or of its client that no application can rely on.

    /** A failover client repeats its last pull even for a consumer that it has closed. Classic answers with an error. */
    PULL_OF_A_CLOSED_CONSUMER(Handling.AVOIDED, now -> now.is(Step.Verb.STOP) && now.client().reconnects
            && now.leaving().get(0).jms().getPrefetchNumber() == 0),

    /** For a durable subscriber that closes, Classic goes by the order of sending, which commits can make differ from delivery. */
    DURABLE_FLAGS_BY_SEND_ORDER(Handling.AVOIDED, now -> now.is(Step.Verb.CLOSE, Step.Verb.STOP) && now.leaving().stream()
            .filter(gone -> gone.step().has("durable"))
            .anyMatch(gone -> now.held(gone).stream().anyMatch(held ->
                    held.getBrokerSequenceId() <= gone.jms().getLastDeliveredSequenceId() != gone.received().contains(held)))),

    /** Classic forgets a durable subscriber's count of deliveries at an acknowledgement, even one that is rolled back. */
    DURABLE_COUNT_AFTER_A_ROLLBACK(Handling.AVOIDED, now -> now.leaving().stream().anyMatch(gone -> gone.step().has("durable")
            && now.isTransacted() && now.classic().held(gone.id()).stream()
                    .anyMatch(held -> held.getRedeliveryCounter() > 0 && gone.received().contains(held.getMessageId())))),

    /** On Classic a message that comes back keeps JMSXGroupFirstForConsumer, even if its group has another owner by then. */
    FIRST_OF_GROUP_STICKS(Handling.AVOIDED, now -> now.leaving().stream().anyMatch(gone -> now.classic().held(gone.id()).stream()
            .anyMatch(held -> held.getMessage().isJMSXGroupFirstForConsumer() && now.application().history.stream()
                    .anyMatch(send -> send.number("seq", 0) < 0 && held.getGroupID().equals(send.get("group")))))),

    /** On Classic a message that comes back expired uses up the turn of the consumer that would have got it. */
    EXPIRED_RETURN_TAKES_A_TURN(Handling.AVOIDED, now -> now.leaving().stream().anyMatch(gone ->
            now.consumersOf(gone.step().target()).size() > 2
                    && now.classic().held(gone.id()).stream().anyMatch(MessageReference::isExpired))),

    /** On Classic a message that an unfinished branch has acknowledged picks a new owner for its group when its consumer leaves. */
    ACKNOWLEDGED_MESSAGE_STARTS_A_GROUP(Handling.AVOIDED, now -> now.leaving().stream()
            .anyMatch(gone -> gone.step().target().parts().stream().anyMatch(now::hasGroups))
            && now.branchesOfClient().anyMatch(branch -> branch.receivers.contains(now.client()))),

    /** Classic delivers a durable subscriber's messages twice if it leaves and a branch that has some of them lives on. */
    DURABLE_LEAVES_A_BRANCH(Handling.AVOIDED, now -> now.leaving().stream().anyMatch(gone -> gone.step().has("durable"))
            && now.branchesOfClient().anyMatch(branch -> branch.receivers.contains(now.client())
                    && (branch.isPrepared || branch.members.size() > 1))),

    // Classic's result depends on timing.

    /** A client's commands for two consumers of one queue race with that queue's thread. */
    RIVALS_IN_ONE_SESSION(Handling.AVOIDED, now -> now.is(Step.Verb.CONSUME) && now.client().consumers.values().stream()
            .anyMatch(other -> other.step().target().overlaps(now.step().target()))),

    /** Classic hands out what a departing client held before it has rolled back that client's XA acknowledgements, or meanwhile. */
    LEAVING_WITH_XA_ACKNOWLEDGEMENTS(Handling.AVOIDED, now -> now.endsConnection()
            && now.branchesOfClient().anyMatch(branch -> !branch.isPrepared && branch.receivers.contains(now.client()))
            && now.leaving().stream().anyMatch(gone -> now.classic().held(gone.id()).size() > 1
                    && now.consumersOf(gone.step().target()).size() > 1)),

    /** A commit's sends race with the room that its acknowledgements make, if another consumer could take them instead. */
    COMMIT_MAKES_ROOM_FOR_ITS_SENDS(Handling.AVOIDED, now -> now.is(Step.Verb.COMMIT, Step.Verb.XA_COMMIT) && now.acknowledgers().stream()
            .filter(consumer -> consumer.step().number("prefetch", 0) > 0 && now.consumersOf(consumer.step().target()).size() > 1)
            .anyMatch(consumer -> now.published().stream().anyMatch(send -> send.target().overlaps(consumer.step().target())))),

    /** Wildcard consumers join a new queue in an order that changes from run to run. */
    WILDCARDS_JOIN_A_NEW_QUEUE(Handling.AVOIDED, now -> now.joining().stream().anyMatch(consumer -> consumer.target() == Target.ANY)
            && Target.ANY.parts().stream().anyMatch(queue -> !now.classic().exists(queue.in(now.application().run))
                    && !now.consumersOf(queue).isEmpty())),

    /** Each queue has a thread of its own, so they race for a wildcard consumer when both have something for it. */
    TWO_QUEUES_AT_ONCE(Handling.AVOIDED, now -> {
        if (now.joining().stream().anyMatch(consumer -> consumer.target() == Target.ANY)) {
            return now.hasWaiting(Target.A) && now.hasWaiting(Target.B);
        }
        return now.consumersOf(Target.ANY).stream().anyMatch(consumer -> consumer.step().target() == Target.ANY)
                && Target.ANY.parts().stream().allMatch(queue -> now.hasWaiting(queue)
                        || now.published().stream().anyMatch(send -> send.target() == queue)
                        || now.leaving().stream().anyMatch(gone -> gone.step().target().overlaps(queue) && now.holdsMessages(gone)));
    });

    enum Handling {
        /** A step that would lead there is not taken. */
        AVOIDED,
        /** It cannot be foreseen. If the brokers differ while it holds, the run ends there, and is counted apart. */
        ENDS_THE_RUN
    }

    final Handling handling;
    private final Predicate<Situation> condition;

    Difference(Handling handling, Predicate<Situation> condition) {
        this.handling = handling;
        this.condition = condition;
    }

    static Difference named(String name) {
        return valueOf(name.toUpperCase(Locale.ROOT).replace('-', '_'));
    }

    boolean arises(Situation situation) {
        return condition.test(situation);
    }

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
