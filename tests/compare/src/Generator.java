import java.util.ArrayList;
import java.util.Collection;
import java.util.EnumSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.SplittableRandom;

/**
 * Writes a program from a seed while it runs. Each program uses a few features and destinations only, so that they meet often.
 * It ends by finishing its transactions and reading out everything that is left.
 */
final class Generator {
    private enum Feature {
        TRANSIENT, LARGE, PRIORITIES, SELECTORS, GROUPS, EXCLUSIVE, CONSUMER_PRIORITIES, WILDCARDS, SMALL_WINDOWS, PULL,
        EXPIRY, SCHEDULES, REDELIVERY_LIMIT, CRASHES, FAILOVER, JOINS
    }

    private static final int STEPS = 70;
    private static final List<String> CLIENTS = List.of("c1", "c2", "c3", "c4");

    private final SplittableRandom random;
    private final Run run;
    private final Application application;
    private final Set<Feature> features = EnumSet.noneOf(Feature.class);
    private final List<Target> targets = new ArrayList<>();
    private final List<Client.Mode> modes = new ArrayList<>();
    private int messages;
    private int consumers;
    private int branches;

    Generator(long seed, Run run) {
        this.random = new SplittableRandom(seed);
        this.run = run;
        this.application = run.application();
        for (Feature feature : Feature.values()) {
            if (chance(feature == Feature.SMALL_WINDOWS || feature == Feature.JOINS ? 55 : 30)) {
                features.add(feature);
            }
        }
        do {
            targets.add(pick(List.of(Target.A, Target.A, Target.A, Target.B, Target.RANKED, Target.TIGHT, Target.TOPIC, Target.TOPIC)));
        } while (chance(35));
        if (features.contains(Feature.WILDCARDS) && targets.contains(Target.A)) {
            targets.add(Target.B);
        }
        do {
            modes.add(chance(25) ? Client.Mode.XA : pick(List.of(Client.Mode.values())));
        } while (chance(55));
    }

    void write() throws Exception {
        for (int tries = 0; tries < 20 * STEPS && run.steps().size() < STEPS && !run.isOver(); tries++) {
            String name = pick(CLIENTS);
            Client client = application.clients.get(name);
            offer(name, client == null ? connect(name) : client.isUnplugged() ? "plug" : work(client));
        }
        finish();
    }

    private String connect(String name) {
        // Some things can only be done outside a transaction, so the first client is never in one.
        Client.Mode mode = name.equals("c1") ? Client.Mode.AUTO : pick(modes);
        return "connect mode=" + mode.name().toLowerCase(Locale.ROOT)
                + maybe(Feature.FAILOVER, 70, "failover")
                + maybe(Feature.REDELIVERY_LIMIT, 70, "redeliveries=" + random.nextInt(2));
    }

    private String work(Client client) {
        List<String> choices = new ArrayList<>();
        add(choices, client.name.equals("c1") ? 20 : 8, send());
        add(choices, client.consumers.isEmpty() ? (client.name.equals("c1") ? 2 : 12) : 1, consume());
        for (var consumer : client.consumers.entrySet()) {
            var jms = consumer.getValue().jms();
            add(choices, jms.getMessageSize() > 0 ? 24 : jms.getPrefetchNumber() == 0 ? 12 : 1, "receive consumer=" + consumer.getKey());
            add(choices, 2, "stop consumer=" + consumer.getKey());
        }
        boolean sharesBranch = application.branches.values().stream()
                .anyMatch(branch -> branch.members.contains(client) && branch.members.size() > 1);
        add(choices, sharesBranch ? 6 : 1, "close");
        add(choices, 1, "unsubscribe");
        add(choices, features.contains(Feature.CRASHES) ? 3 : 0, "crash");
        add(choices, 4, "unplug");
        Target browsed = pick(targets);
        add(choices, browsed == Target.TOPIC ? 0 : 1, "browse from=" + browsed + color(30));
        if (!client.unacknowledged.isEmpty()) {
            add(choices, 8, "acknowledge n=" + pick(client.unacknowledged.keySet()));
            add(choices, 4, "recover");
        }
        if (!client.unacknowledged.isEmpty() || !client.uncommitted.isEmpty()) {
            add(choices, 8, "commit");
            add(choices, 4, "rollback");
        }
        if (client.mode == Client.Mode.XA) {
            Branch active = application.activeBranch(client);
            add(choices, 12, "xa-start branch=x" + (branches + 1));
            add(choices, active != null && active.sends.isEmpty() && active.receivers.isEmpty() ? 2 : 16, "xa-end");
            add(choices, 1, "xa-recover");
            for (Branch branch : application.branches.values()) {
                int weight = branch.members.contains(client) ? 3 : 1;
                add(choices, features.contains(Feature.JOINS) ? 10 : 0, "xa-start branch=" + branch.name);
                add(choices, 6 * weight, "xa-prepare branch=" + branch.name);
                add(choices, 2 * weight, "xa-commit branch=" + branch.name);
                add(choices, weight, "xa-rollback branch=" + branch.name);
            }
        }
        return pick(choices);
    }

    private String send() {
        Target to = pick(targets);
        String send = "send n=" + (messages + 1) + " to=" + to + color(70)
                + (to == Target.RANKED || features.contains(Feature.PRIORITIES) ? " priority=" + pick(List.of(0, 3, 4, 5, 9)) : "")
                + maybe(Feature.GROUPS, 95, "group=g" + random.nextInt(4) + pick(List.of("", "", "", "", " seq=1", " seq=2", " seq=-1")))
                + maybe(Feature.TRANSIENT, 50, "transient");
        if (to == Target.TIGHT) {
            return send;
        }
        return send + maybe(Feature.LARGE, 15, "large") + pick(List.of(
                maybe(Feature.EXPIRY, 30, "expires"), maybe(Feature.SCHEDULES, 30, "delayed"), maybe(Feature.FAILOVER, 30, "unanswered")));
    }

    private String consume() {
        Target from = pick(targets);
        if (from.overlaps(Target.ANY) && features.contains(Feature.WILDCARDS) && chance(40)) {
            from = Target.ANY;
        }
        String prefetch = maybe(Feature.PULL, 40, "prefetch=0");
        String consume = "consume consumer=k" + (consumers + 1) + " from=" + from + color(40)
                + (prefetch.isEmpty() ? maybe(Feature.SMALL_WINDOWS, 80, "prefetch=" + pick(List.of(1, 1, 2, 2, 3, 5))) : prefetch);
        if (from == Target.TOPIC) {
            return consume + (chance(60) ? " durable" : "") + (chance(15) ? " nolocal" : "");
        }
        return consume + maybe(Feature.EXCLUSIVE, 40, "exclusive") + maybe(Feature.CONSUMER_PRIORITIES, 50, "priority=" + random.nextInt(3));
    }

    private void finish() throws Exception {
        List<String> names = List.copyOf(application.clients.keySet());
        for (String name : names) {
            offer(name, "plug");
            offer(name, "commit");
            offer(name, "xa-end");
        }
        if (!application.branches.isEmpty()) {
            offer("manager", "connect mode=xa");
            offer("manager", "xa-recover");
            for (String branch : List.copyOf(application.branches.keySet())) {
                offer("manager", "xa-commit branch=" + branch);
                offer("manager", "xa-rollback branch=" + branch);
            }
        }
        for (String name : names) {
            offer(name, "close");
        }
        for (String name : CLIENTS) {
            Step subscription = application.subscriptions.get(name);
            if (subscription != null) {
                offer(name, "connect");
                run.offer(subscription.without("prefetch"));
            }
        }
        offer("reader", "connect");
        for (Target queue : Target.QUEUES) {
            if (queue == Target.DEAD || targets.contains(queue)) {
                offer("reader", "browse from=" + queue);
                String consumer = "consumer=k" + (consumers + 1);
                if (offer("reader", "consume " + consumer + " from=" + queue)) {
                    var jms = application.clients.get("reader").consumers.get("k" + consumers).jms();
                    while (jms.getMessageSize() > 0 && offer("reader", "receive " + consumer)) {
                        // Each message is compared whole as it is received.
                    }
                }
            }
        }
    }

    private boolean offer(String client, String words) throws Exception {
        Step step = Step.parse(client + " " + words);
        boolean isTaken = run.offer(step);
        if (isTaken && step.verb() == Step.Verb.SEND) {
            messages++;
        }
        if (isTaken && step.verb() == Step.Verb.CONSUME) {
            consumers++;
        }
        if (isTaken && step.verb() == Step.Verb.XA_START) {
            branches++;
        }
        return isTaken;
    }

    private String color(int percent) {
        return maybe(Feature.SELECTORS, percent, "color=" + pick(List.of("red", "blue")));
    }

    private String maybe(Feature feature, int percent, String option) {
        return features.contains(feature) && chance(percent) ? " " + option : "";
    }

    private static void add(List<String> choices, int weight, String choice) {
        for (int count = 0; count < weight; count++) {
            choices.add(choice);
        }
    }

    private boolean chance(int percent) {
        return random.nextInt(100) < percent;
    }

    private <T> T pick(Collection<T> from) {
        return List.copyOf(from).get(random.nextInt(from.size()));
    }
}
