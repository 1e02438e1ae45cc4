import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;

/** The command: reads its options, starts both brokers and reports. Exits with 1 if they differ, and 2 if it could not compare. */
public final class Main {
    private static final String USAGE = "usage: run [--programs N] [--seed FIRST] [--replay FILE] [--shrink N] [--allow NAME]..."
            + " [--lag-ms N] [--address LOOPBACK_IP]";
    /** How often a differing program is run again, to see whether Classic always does the same. */
    private static final int REPEATS = 2;

    private int programs = 100;
    private long firstSeed = 1;
    private List<Step> replayed;
    private int shrinksLeft = 3;
    private long lagMs = 1000;
    private InetAddress address = InetAddress.getLoopbackAddress();
    private final Set<Difference> allowed = EnumSet.noneOf(Difference.class);

    public static void main(String[] arguments) {
        Main main = new Main();
        try {
            main.parse(arguments);
        } catch (Exception wrong) {
            System.err.println(wrong + "\n" + USAGE + "\nThe names are " + Arrays.toString(Difference.values()));
            System.exit(2);
        }
        try {
            System.exit(main.withBrokers() ? 0 : 1);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(2);
        }
    }

    private void parse(String[] arguments) throws Exception {
        for (int index = 0; index < arguments.length; index += 2) {
            if (index + 1 == arguments.length) {
                throw new IllegalArgumentException(arguments[index] + " needs a value");
            }
            String value = arguments[index + 1];
            switch (arguments[index]) {
                case "--programs" -> programs = Integer.parseInt(value);
                case "--seed" -> firstSeed = Long.parseLong(value);
                case "--replay" -> replayed = Files.readAllLines(Path.of(value)).stream()
                        .map(line -> line.replaceFirst("#.*", ""))
                        .filter(line -> !line.isBlank())
                        .map(Step::parse)
                        .toList();
                case "--shrink" -> shrinksLeft = Integer.parseInt(value);
                case "--allow" -> allowed.add(Difference.named(value));
                case "--lag-ms" -> lagMs = Long.parseLong(value);
                case "--address" -> address = InetAddress.getByName(value);
                default -> throw new IllegalArgumentException("unknown option " + arguments[index]);
            }
        }
        if (programs < 1 || !address.isLoopbackAddress()) {
            throw new IllegalArgumentException("it takes at least one program, and a loopback address");
        }
    }

    private boolean withBrokers() throws Exception {
        Path directory = Files.createTempDirectory("ferrymq-compare");
        Ferry ferry = new Ferry(System.getenv("FERRYMQ_BIN"), address, directory.resolve("ferrymq"));
        Classic classic = new Classic(address, directory.resolve("classic"));
        try {
            Runner runner = new Runner(new Run.Brokers(classic, new Monitor(classic.address), new Monitor(ferry.address), lagMs, allowed));
            return replayed == null ? generate(runner) : replay(runner);
        } finally {
            ferry.checkRunning();
            ferry.stop();
            classic.stop();
            try (Stream<Path> files = Files.walk(directory)) {
                for (Path file : files.sorted(Comparator.reverseOrder()).toList()) {
                    Files.delete(file);
                }
            }
        }
    }

    private boolean replay(Runner runner) throws Exception {
        Run run = runner.replay(replayed);
        System.out.print(run.transcript());
        System.out.printf("# %s; %d of %d steps taken%n", verdict(run), run.steps().size(), replayed.size());
        return !run.differs();
    }

    private boolean generate(Runner runner) throws Exception {
        Map<String, Integer> verdicts = new TreeMap<>();
        Map<Step.Verb, Integer> steps = new EnumMap<>(Step.Verb.class);
        boolean agree = true;
        for (long seed = firstSeed; seed < firstSeed + programs; seed++) {
            Run run = runner.generate(seed);
            for (Step step : run.steps()) {
                steps.merge(step.verb(), 1, Integer::sum);
            }
            String verdict = verdict(run);
            if (run.differs()) {
                int repeats = repeats(runner, run);
                if (repeats < 0) {
                    verdict = "not repeatable on Classic";
                    System.out.printf("# Seed %d is %s, so this proves nothing.%n%s%n", seed, verdict, run.transcript());
                } else {
                    agree = false;
                    Run shown = repeats > 0 && shrinksLeft-- > 0 ? runner.shrink(run) : run;
                    System.out.printf("# Seed %d differs, and did in %d of %d repeats.", seed, repeats, REPEATS);
                    System.out.printf(" Run it with --seed %d --programs 1, or save these lines for --replay.%n%s%n", seed, shown.transcript());
                }
            }
            System.err.printf("seed %d: %s%n", seed, verdict);
            verdicts.merge(verdict, 1, Integer::sum);
        }
        System.out.printf("%d programs, with the steps %s%n", programs, steps);
        for (var verdict : verdicts.entrySet()) {
            System.out.printf("%6d %s%n", verdict.getValue(), verdict.getKey());
        }
        return agree;
    }

    /** How often the difference comes again, or -1 if Classic does not agree with itself. */
    private static int repeats(Runner runner, Run differing) throws Exception {
        int count = 0;
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            Run again = runner.replay(differing.steps());
            if (!again.repeatsOnClassic(differing)) {
                return -1;
            }
            count += again.differs() ? 1 : 0;
        }
        return count;
    }

    private static String verdict(Run run) {
        return run.differs() ? "different" : run.isOver() ? "the same until " + run.explanation() : "the same";
    }
}
