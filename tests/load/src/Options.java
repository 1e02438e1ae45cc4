import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The command line. A workload is a set of defaults, each of which an option can override. */
final class Options {
    static final String USAGE =
            "usage: run sync1|sync16|pipelined|latency|ledger|fill N|drain N --url URL [--option value ...]";

    private record Shape(int producers, int window, int rate, int consumers, int prefetch, int lagMs) {}

    private static final Map<String, Shape> WORKLOADS = Map.of(
            "sync1", new Shape(1, 1, 0, 1, 1000, 0),
            "sync16", new Shape(16, 1, 0, 4, 1000, 0),
            "pipelined", new Shape(4, 256, 0, 4, 1000, 0),
            "latency", new Shape(1, 256, 1000, 1, 1000, 0),
            "ledger", new Shape(4, 16, 1000, 1, 100, 1000),
            "fill", new Shape(32, 32, 0, 0, 1000, 0),
            "drain", new Shape(32, 32, 0, 1, 1000, 0));

    final String workload, url, queue;
    final int count, producers, window, rate, consumers, prefetch, lagMs, warmup, seconds, timeout;
    final boolean persistent;
    final List<Long> pids;
    private final Map<String, String> given = new HashMap<>();

    Options(String[] args) {
        var words = new ArrayList<String>();
        for (int i = 0; i < args.length; i++) {
            if (args[i].startsWith("--")) {
                require(i + 1 < args.length, args[i] + " needs a value");
                given.put(args[i].substring(2), args[++i]);
            } else {
                words.add(args[i]);
            }
        }
        require(!words.isEmpty() && WORKLOADS.containsKey(words.get(0)), "no such workload");
        workload = words.get(0);
        boolean backlog = workload.equals("fill") || workload.equals("drain");
        require(words.size() == (backlog ? 2 : 1), "fill and drain take a count, the others none");
        count = backlog ? Integer.parseInt(words.get(1)) : 0;
        require(!backlog || count > 0, "the count must be positive");

        Shape shape = WORKLOADS.get(workload);
        url = text("url", null);
        require(url != null, "--url is required");
        queue = text("queue", backlog ? "load.backlog" : "load." + workload);
        int asked = number("producers", shape.producers(), 1);
        producers = backlog ? Math.min(asked, count) : asked;
        window = number("window", shape.window(), 1);
        rate = number("rate", shape.rate(), 0);
        consumers = number("consumers", shape.consumers(), Math.min(1, shape.consumers()));
        prefetch = number("prefetch", shape.prefetch(), 1);
        lagMs = number("lag-ms", shape.lagMs(), 0);
        warmup = number("warmup", 5, 0);
        seconds = number("seconds", 15, 1);
        timeout = number("timeout", backlog ? 300 : 60, 1);
        persistent = number("persistent", 1, 0) != 0;
        pids = Arrays.stream(text("pids", "").split(",")).filter(s -> !s.isEmpty()).map(Long::valueOf).toList();
        require(given.isEmpty(), "unknown option " + given.keySet());
    }

    /** How many of the {@code count} backlog messages belong to a producer. */
    int share(int producer) {
        return count / producers + (producer < count % producers ? 1 : 0);
    }

    private String text(String name, String fallback) {
        return given.containsKey(name) ? given.remove(name) : fallback;
    }

    private int number(String name, int fallback, int least) {
        int value = Integer.parseInt(text(name, Integer.toString(fallback)));
        require(value >= least, "--" + name + " must be at least " + least);
        return value;
    }

    private static void require(boolean condition, String problem) {
        if (!condition) {
            throw new IllegalArgumentException(problem);
        }
    }
}
