import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** Prints one JSON line. Exit status: 0 the broker kept its promises, 1 it did not, 2 the run could not be made. */
public final class Main {
    private static final int CONNECT_ALLOWANCE_S = 30;
    private static final int CLOSE_ALLOWANCE_MS = 10_000;

    interface Task {
        void run() throws Exception;
    }

    public static void main(String[] args) {
        try {
            Options options = new Options(args);
            for (long pid : options.pids) {
                ProcessHandle.of(pid).orElseThrow(() -> new IllegalArgumentException("no process " + pid));
            }
            run(options);
        } catch (IllegalArgumentException e) {
            System.err.println(Options.USAGE);
            fail(e.toString());
        } catch (Exception e) {
            fail(e.toString());
        }
    }

    private static void run(Options options) throws Exception {
        long limit = (long) options.timeout + CONNECT_ALLOWANCE_S
                + (options.count > 0 ? 0 : options.warmup + options.seconds);
        Thread watchdog = spawn(() -> {
            Thread.sleep(limit * 1000);
            fail("no result after " + limit + " s");
        });
        var out = new LinkedHashMap<String, Object>();
        out.put("workload", options.workload);
        Transport transport = new Transport(options);
        System.err.println("connecting");
        boolean ok = new Load(options, transport, out).run();
        out.put("ok", ok);
        watchdog.interrupt();
        spawn(() -> closeQuietly(transport)).join(CLOSE_ALLOWANCE_MS); // lets the last acks reach the broker
        finish(out, ok ? 0 : 1);
    }

    private static void closeQuietly(Transport transport) {
        try {
            transport.close();
        } catch (Exception e) {
            Log.once("close: " + e);
        }
    }

    /** Starts a thread whose failure ends the run. */
    static Thread spawn(Task task) {
        Thread thread = new Thread(() -> {
            try {
                task.run();
            } catch (InterruptedException cancelled) {
                // Asked to stop.
            } catch (Throwable e) {
                fail(e.toString());
            }
        });
        thread.start();
        return thread;
    }

    private static void fail(String error) {
        finish(Map.of("ok", false, "error", error), 2);
    }

    private static synchronized void finish(Map<String, Object> out, int status) {
        System.out.println(out.entrySet().stream().map(entry -> json(entry.getKey()) + ":" + json(entry.getValue()))
                .collect(Collectors.joining(",", "{", "}")));
        Runtime.getRuntime().halt(status);
    }

    private static String json(Object value) {
        if (value instanceof String text) {
            return '"' + text.replaceAll("[\\\\\"]", "\\\\$0").replaceAll("\\p{Cntrl}", " ") + '"';
        }
        return value instanceof Double number ? String.format(Locale.ROOT, "%.3f", number) : value.toString();
    }
}
