import jakarta.jms.JMSException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import org.apache.activemq.command.MessageId;

/** One run of a program on one broker: its clients and its XA branches. */
final class Application {
    final String run;
    final Map<String, Client> clients = new LinkedHashMap<>();
    /** In the order they were started. */
    final Map<String, Branch> branches = new LinkedHashMap<>();
    /** By client, the step that last opened its durable subscription. */
    final Map<String, Step> subscriptions = new HashMap<>();
    /** The messages that have lain behind the oldest in the buffer of a consumer that was cut off. */
    final Set<MessageId> bystanders = new HashSet<>();
    /** The steps taken so far. */
    final List<Step> history = new ArrayList<>();

    private final Monitor monitor;
    private final long timeToLive;

    Application(String run, Monitor monitor, long timeToLive) {
        this.run = run;
        this.monitor = monitor;
        this.timeToLive = timeToLive;
    }

    Stream<Client.Consumer> consumers() {
        return clients.values().stream().flatMap(client -> client.consumers.values().stream());
    }

    int unconfirmedSends() {
        return clients.values().stream().mapToInt(Client::unconfirmedSends).sum();
    }

    /** The branch that the client is working in, or null. */
    Branch activeBranch(Client client) {
        return branches.values().stream().filter(branch -> branch.active.contains(client)).findAny().orElse(null);
    }

    /** Whether a correct application could take the step now. After shrinking, many steps have lost what they refer to. */
    boolean canTake(Step step) {
        Client client = clients.get(step.client());
        if (client == null || client.isUnplugged()) {
            return client == null ? step.verb() == Step.Verb.CONNECT : step.verb() == Step.Verb.PLUG;
        }
        boolean isXa = client.mode == Client.Mode.XA;
        boolean canWork = !isXa || activeBranch(client) != null;
        boolean isTransacted = isXa || client.mode == Client.Mode.TRANSACTED;
        boolean hasSubscriber = client.consumers.values().stream().anyMatch(consumer -> consumer.step().has("durable"));
        Branch branch = branches.get(step.get("branch"));
        boolean hasEnded = isXa && branch != null && branch.active.isEmpty();
        return switch (step.verb()) {
            case CONNECT, PLUG -> false;
            case CRASH -> true;
            case CLOSE -> activeBranch(client) == null;
            case UNPLUG -> client.reconnects;
            case SEND -> canWork && (!step.has("unanswered") || client.reconnects && !isTransacted && client.consumers.isEmpty());
            case CONSUME -> !client.consumers.containsKey(step.get("consumer")) && !(step.has("durable") && hasSubscriber);
            case STOP -> client.consumers.containsKey(step.get("consumer")) && !client.wouldPutOffClose(step.get("consumer"));
            case UNSUBSCRIBE -> subscriptions.containsKey(client.name) && !hasSubscriber;
            case RECEIVE -> canWork && client.consumers.containsKey(step.get("consumer"));
            case ACKNOWLEDGE -> !isTransacted && client.unacknowledged.containsKey(step.number("n", 0));
            case RECOVER -> !isTransacted && !client.unacknowledged.isEmpty();
            case COMMIT, ROLLBACK -> client.mode == Client.Mode.TRANSACTED;
            case XA_START -> isXa && !canWork && (branch == null || !branch.isPrepared);
            case XA_END -> isXa && canWork;
            case XA_PREPARE -> hasEnded && !branch.isPrepared;
            case XA_COMMIT, XA_ROLLBACK -> hasEnded;
            case XA_RECOVER -> isXa;
            case BROWSE -> !isTransacted;
        };
    }

    /** Takes the step, and says what the application was told: nothing, a result or an exception. */
    String take(Step step) throws Exception {
        history.add(step);
        try {
            return perform(step);
        } catch (JMSException refusal) {
            return refusal.getClass().getSimpleName();
        } catch (XAException refusal) {
            return "XAException " + refusal.errorCode;
        }
    }

    /** Makes a round trip on every connection, and returns what has come unasked. */
    Map<String, List<String>> events() throws Exception {
        List<Future<?>> trips = new ArrayList<>();
        for (Client client : clients.values()) {
            if (!client.isUnplugged()) {
                trips.add(Wait.start(() -> {
                    client.roundTrip();
                    return null;
                }));
            }
        }
        for (Future<?> trip : trips) {
            Wait.finish(trip);
        }
        Map<String, List<String>> events = new TreeMap<>();
        for (Client client : clients.values()) {
            events.putAll(client.events());
        }
        return events;
    }

    void forget(Map<String, List<String>> events) {
        for (Client client : clients.values()) {
            client.forget(events);
        }
    }

    void end() throws Exception {
        for (Client client : List.copyOf(clients.values())) {
            crash(client);
        }
        monitor.tidy(run);
    }

    private String perform(Step step) throws Exception {
        Client client = clients.get(step.client());
        Branch branch = step.has("branch") ? branches.get(step.get("branch")) : activeBranch(client);
        switch (step.verb()) {
            case CONNECT -> clients.put(step.client(), new Client(run, monitor.broker, step));
            case CLOSE -> {
                clients.remove(client.name).close();
                monitor.awaitDeparture(client.connectionId());
            }
            case CRASH -> crash(client);
            case UNPLUG -> unplug(client);
            case PLUG -> client.plug();
            case SEND -> send(client, branch, step);
            case CONSUME -> {
                client.consume(step);
                if (step.has("durable")) {
                    subscriptions.put(client.name, step);
                }
            }
            case STOP -> client.stop(step.get("consumer"));
            case UNSUBSCRIBE -> {
                subscriptions.remove(client.name);
                client.unsubscribe();
            }
            case RECEIVE -> {
                String received = client.receive(step.get("consumer"));
                if (branch != null && !client.unacknowledged.isEmpty()) {
                    branch.receivers.add(client);
                }
                return received;
            }
            case ACKNOWLEDGE -> client.acknowledge(step.number("n", 0));
            case RECOVER -> client.recover();
            case COMMIT -> client.endTransaction(true);
            case ROLLBACK -> client.endTransaction(false);
            case XA_START -> start(client, step.get("branch"));
            case XA_END -> {
                branch.active.remove(client);
                client.unacknowledged.clear();
                client.resource().end(branch, XAResource.TMSUCCESS);
            }
            case XA_PREPARE -> {
                return prepare(client, branch);
            }
            case XA_COMMIT -> client.resource().commit(branches.remove(branch.name), !branch.isPrepared);
            case XA_ROLLBACK -> client.resource().rollback(branches.remove(branch.name));
            case XA_RECOVER -> {
                return Arrays.stream(client.resource().recover(XAResource.TMSTARTRSCAN))
                        .map(xid -> new String(xid.getBranchQualifier(), StandardCharsets.UTF_8))
                        .sorted()
                        .toList()
                        .toString();
            }
            case BROWSE -> {
                return client.browse(step);
            }
        }
        return "";
    }

    private void send(Client client, Branch branch, Step step) throws Exception {
        if (step.has("unanswered")) {
            client.sendUnanswered(step);
            unplug(client);
            client.plug();
            Wait.until("the answer to the second send", () -> !client.isHeld());
            return;
        }
        client.send(step, step.has("expires") ? timeToLive : 0);
        if (branch != null) {
            branch.sends.add(step);
        } else if (client.mode == Client.Mode.TRANSACTED) {
            client.uncommitted.add(step);
        }
    }

    private void start(Client client, String name) throws XAException {
        int flags = branches.containsKey(name) ? XAResource.TMJOIN : XAResource.TMNOFLAGS;
        Branch branch = branches.computeIfAbsent(name, unused -> new Branch(run, name));
        branch.members.add(client);
        branch.active.add(client);
        client.resource().start(branch, flags);
    }

    /** The branch lives on only if it votes to commit. */
    private String prepare(Client client, Branch branch) throws XAException {
        try {
            branch.isPrepared = client.resource().prepare(branch) == XAResource.XA_OK;
            return branch.isPrepared ? "prepared" : "read-only";
        } finally {
            if (!branch.isPrepared) {
                branches.remove(branch.name);
            }
        }
    }

    private void unplug(Client client) throws Exception {
        client.unplug();
        monitor.awaitDeparture(client.connectionId());
    }

    private void crash(Client client) throws Exception {
        clients.remove(client.name);
        for (Branch branch : branches.values()) {
            branch.active.remove(client);
        }
        boolean wasConnected = !client.isUnplugged();
        client.abandon();
        if (wasConnected) {
            monitor.awaitDeparture(client.connectionId());
        }
    }
}
