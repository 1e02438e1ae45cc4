import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import jakarta.jms.*;
import java.io.File;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Migrates a real Classic broker through kills, a restart of Classic and a failover, and checks every message.
 *
 * <p>usage: Migration MESSAGES FERRYMQ CLASSIC_ADDRESS DIR HTTP_URL OPENWIRE_URL MASTER_PID
 */
public class Migration {
    static final int KILLED = 137, RANDOM_KILLS_MAX = 5;
    static final long PAGE = 200;
    static String ferrymq, httpUrl;
    static Source classic;
    static volatile Process running;

    record Run(int exit, JsonNode report) {
        long total(String key) {
            return report.get("destinations").findValues(key).stream().mapToLong(JsonNode::asLong).sum();
        }

        void names(String... parts) {
            String text = report.get("not_moved").toString();
            for (String part : parts) equal(true, text.contains(part), part + " in " + text);
        }
    }

    public static void main(String[] args) {
        try {
            ferrymq = args[1];
            httpUrl = args[4];
            classic = new Source(args[2], new File(args[3]));
            story(Integer.parseInt(args[0]), args[5], ProcessHandle.of(Long.parseLong(args[6])).orElseThrow());
        } catch (Throwable failure) {
            failure.printStackTrace();
            if (running != null) running.destroyForcibly();
            System.exit(1);
        }
        System.exit(0);
    }

    static void story(int count, String openwireUrl, ProcessHandle master) throws Exception {
        classic.start();
        String jolokia = classic.serveJolokia();
        Backlog backlog = new Backlog(classic.url);
        deadLettersThatTheRunCausesAreMoved(backlog);
        aQueueThatClassicHidesIsNotCalledEmpty(backlog);
        long moved = backlog.size();
        backlog.fill(count);
        System.out.println("Classic holds " + (backlog.size() - moved));

        // Stored on FerryMQ, not consumed on Classic, and then expired there.
        backlog.send("queue://brief", 10, 1500, Backlog.DLQ);
        long expired = System.currentTimeMillis() + 1500;
        migrateUntilCommit(1, "--include", "queue://brief");

        Run dry = migrate("--dry-run", "--include", "queue://copy.*", "--include", "topic://prices.oil");
        dry.names("--include topic://prices.oil");
        long share = Math.min(count / 20, PAGE);
        equal(2 * share, dry.total("on_classic"), "what a dry run counts");
        equal(0L, dry.total("on_classic_exact"), "exact counts without Jolokia");
        dry = migrate("--dry-run", "--include", "topic://VirtualTopic.>");
        equal(List.of(0, share, 0L), List.of(dry.exit, dry.total("on_classic"), dry.total("on_ferrymq")), "a dry run");
        dry = migrate("--dry-run", "--from-jolokia", jolokia, "--exclude", "queue://brief", "--exclude", "queue://stale",
            "--exclude", "queue://" + Backlog.DLQ);
        equal(backlog.size() - moved - 50, dry.total("on_classic"), "Classic's own counts");

        for (String place : List.of("queue://orders", "queue://ranked", "topic://prices.>")) {
            int commit = place.equals("queue://orders") ? 1 + count / 4000 : 1;
            equal(KILLED, migrateUntilCommit(commit, "--include", place).exit, "the kill in " + place);
        }
        // What is in doubt now comes in another order, from disk, and is caught in doubt once more.
        backlog.send("queue://ranked", 100, 0, "ranked");
        classic.stop();
        classic.start();
        equal(KILLED, migrateUntilCommit(1, "--include", "queue://ranked").exit, "the second kill");
        killAtRandom("--include", "queue://copy.*", "--include", "queue://Consumer.>", "--include", "topic://VirtualTopic.>");
        Thread.sleep(Math.max(0, expired - System.currentTimeMillis()));

        long started = System.nanoTime();
        AtomicInteger commits = new AtomicInteger();
        classic.beforeCommit = () -> {
            if (commits.incrementAndGet() == 3) master.destroyForcibly();
        };
        Run whole = migrate();
        System.out.printf("moved %d in %.1f s, %d of them stored earlier%n",
            whole.total("taken"), (System.nanoTime() - started) / 1e9, whole.total("stored_earlier"));
        equal(List.of(0, 0L), List.of(whole.exit, classic.backlog()), "the run through a failover: " + whole.report);
        equal(true, whole.total("stored_earlier") > 0, "repeats in " + whole.report);
        equal(whole.total("taken"), whole.total("stored") + whole.total("stored_earlier"), "the counts of both sides");

        obstaclesAreNamedAndLoseNothing(backlog);
        equal(backlog.size(), migrate().total("on_ferrymq"), "what FerryMQ holds");
        backlog.verify(clientId -> Backlog.connect(openwireUrl, "app", "app", clientId));
        System.out.println("verified " + backlog.size());
    }

    /** Classic finds them expired only when they are asked for, and makes its dead-letter queue then. */
    static void deadLettersThatTheRunCausesAreMoved(Backlog backlog) throws Exception {
        backlog.send("queue://early", 3, 500, Backlog.DLQ);
        Thread.sleep(500);
        Run run = migrate();
        equal(List.of(0, 3L, 0L), List.of(run.exit, run.total("taken"), classic.backlog()), "only expired ones: " + run.report);
    }

    /** While its memory is full, Classic loads nothing from its store and takes no message. */
    static void aQueueThatClassicHidesIsNotCalledEmpty(Backlog backlog) throws Exception {
        backlog.send("queue://hog", 300, 0, "hog");
        backlog.send("queue://hidden", 5, 0, "hidden");
        classic.stop();
        classic.start();
        equal(PAGE, migrate("--dry-run", "--include", "queue://hog").total("on_classic"), "how far a dry run reads");
        classic.limitMemory(64 << 10);
        Run part = migrate("--include", "queue://hidden");
        part.names("memory is full");
        equal(List.of(0L, 0L), List.of(part.total("taken"), part.total("on_classic_exact")), "a hidden queue: " + part.report);
        Run whole = migrate();
        equal(List.of(0, 305L, 0L), List.of(whole.exit, whole.total("taken"), classic.backlog()), "both queues: " + whole.report);
        equal((long) whole.report.get("destinations").size(), whole.total("on_classic_exact"), "exact counts of an empty Classic");
        classic.limitMemory(Source.MEMORY_BYTES);
    }

    static void obstaclesAreNamedAndLoseNothing(Backlog backlog) throws Exception {
        backlog.sendAs(DeliveryMode.NON_PERSISTENT, "queue://fleeting", 50, 0, "fleeting");
        backlog.send("queue://busy", 5, 0, "busy");
        backlog.send("topic://VirtualTopic.Events", 5, 0, "Consumer.A.VirtualTopic.Events", Backlog.EVENTS);
        backlog.send("queue://large", 5, 0, "large");
        backlog.subscribe(new Backlog.Durable("app-3", "odd", "odd", "REGEX('^E', region)", false));
        try (Connection connection = backlog.connect(Backlog.EVENTS.clientId())) {
            Session session = connection.createSession();
            session.createConsumer(session.createQueue("busy"));
            MessageProducer producer = session.createProducer(null);
            Message large = session.createTextMessage("x".repeat(1100 << 10)), later = session.createMessage();
            producer.send(session.createQueue("large"), large);
            backlog.send("queue://large", 5, 0, "large");
            later.setLongProperty("AMQ_SCHEDULED_DELAY", 86_400_000);
            producer.send(session.createQueue("later"), later);

            Run run = migrate();
            equal(List.of(1, 60L), List.of(run.exit, run.total("taken")), "a run with obstacles: " + run.report);
            run.names("queue://busy: consumers", "app-2/events: its client is connected", "app-3/odd: FerryMQ does not take",
                "queue://large: " + large.getJMSMessageID() + " stays", "queue://later: 1 scheduled");

            String selector = "JMSMessageID = '" + large.getJMSMessageID() + "'";
            Objects.requireNonNull(session.createConsumer(session.createQueue("large"), selector).receive(Backlog.PATIENCE_MS));
        }
        Run rest = migrate("--exclude", "queue://later", "--exclude", "topic://odd");
        equal(List.of(0, 15L, 0L), List.of(rest.exit, rest.total("taken"), classic.backlog()), "the rest: " + rest.report);
    }

    /** Kills the command at the worst moment: FerryMQ has the batch, and Classic keeps it. */
    static Run migrateUntilCommit(int fatal, String... flags) throws Exception {
        AtomicInteger commits = new AtomicInteger();
        classic.beforeCommit = () -> {
            if (commits.incrementAndGet() < fatal) return;
            running.destroyForcibly().waitFor();
            throw new JMSException("the commit is lost");
        };
        Run run = migrate(flags);
        classic.beforeCommit = () -> {};
        return run;
    }

    /** Kills each run a random while after its first commit has reached Classic, so anywhere in a later batch. */
    static void killAtRandom(String... flags) throws Exception {
        List<Integer> delays = new ArrayList<>();
        for (int run = 0; run < RANDOM_KILLS_MAX; run++) {
            int delay = new Random().nextInt(300);
            var later = CompletableFuture.delayedExecutor(delay, TimeUnit.MILLISECONDS);
            classic.beforeCommit = () -> later.execute(running::destroyForcibly);
            int exit = migrate(flags).exit;
            if (exit == 0) break;
            if (exit == KILLED) delays.add(delay);
        }
        classic.beforeCommit = () -> {};
        System.out.println("killed at random, this many ms after a commit: " + delays);
    }

    static Run migrate(String... flags) throws Exception {
        List<String> line = new ArrayList<>(List.of(ferrymq, "migrate", "messages", "--json", "--from", classic.url,
            "--from-user", Source.USER, "--from-password", Source.PASSWORD, "--url", httpUrl, "--user", "admin", "--password", "admin"));
        line.addAll(List.of(flags));
        File output = File.createTempFile("migration", ".json");
        running = new ProcessBuilder(line).redirectOutput(output).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        int exit = running.waitFor();
        Run run = new Run(exit, exit == KILLED ? null : new ObjectMapper().readTree(output));
        output.delete();
        return run;
    }

    static void equal(Object wanted, Object got, String what) {
        if (!wanted.equals(got)) throw new AssertionError(what + "\nwanted " + wanted + "\n   got " + got);
    }
}
