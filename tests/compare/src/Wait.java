import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Waits for conditions and calls, for a limited time. */
final class Wait {
    /** How long anything that must happen may take. */
    static final long PATIENCE_MS = 20_000;

    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private Wait() {}

    /** Makes a call on another thread, since the client's calls have no time limit of their own. */
    static <T> Future<T> start(Callable<T> call) {
        return THREADS.submit(call);
    }

    static <T> T finish(Future<T> call) throws InterruptedException, ExecutionException, TimeoutException {
        return call.get(PATIENCE_MS, TimeUnit.MILLISECONDS);
    }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        if (!atMost(PATIENCE_MS, condition)) {
            throw new TimeoutException("timed out waiting for " + what);
        }
    }

    /** Whether the condition came true in time. */
    static boolean atMost(long millis, Callable<Boolean> condition) throws Exception {
        long deadline = System.currentTimeMillis() + millis;
        for (long pause = 1; !condition.call(); pause = Math.min(pause * 2, 32)) {
            if (System.currentTimeMillis() > deadline) {
                return false;
            }
            Thread.sleep(pause);
        }
        return true;
    }
}
