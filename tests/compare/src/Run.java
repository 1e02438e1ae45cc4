import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.activemq.broker.region.MessageReference;

/**
 * One program on both brokers, in lockstep. Each step is taken on Classic, which is left to come to rest, and then on
 * FerryMQ, which is given time to do the same things. The run ends at the first step that the two applications see differently.
 */
final class Run {
    /** What all runs share. FerryMQ has `lagMs` to catch up with Classic, and `allowed` are the differences not to avoid. */
    record Brokers(Classic classic, Monitor ofClassic, Monitor ofFerry, long lagMs, Set<Difference> allowed) {}

    /** A message expired before it had been delivered, because the machine was too slow. The run proves nothing. */
    static final class TooSlow extends Exception {}

    private static int runs;

    private final Brokers brokers;
    private final long timeToLive;
    private final Application onClassic;
    private final Application onFerry;
    private final List<Observation> seenOnClassic = new ArrayList<>();
    /** Set once FerryMQ has differed in the last step. */
    private Observation seenOnFerry;
    /** The known difference that explains it, if any. */
    private Difference explanation;

    Run(Brokers brokers, long timeToLive) {
        this.brokers = brokers;
        this.timeToLive = timeToLive;
        runs++;
        // The client keeps XA branches in a static map, so the two applications need different names too.
        onClassic = new Application("classic" + runs, brokers.ofClassic(), timeToLive);
        onFerry = new Application("ferry" + runs, brokers.ofFerry(), timeToLive);
    }

    /** The state of the program, which is the same on both brokers until the run is over. */
    Application application() {
        return onClassic;
    }

    List<Step> steps() {
        return onClassic.history;
    }

    boolean isOver() {
        return seenOnFerry != null;
    }

    boolean differs() {
        return isOver() && explanation == null;
    }

    Difference explanation() {
        return explanation;
    }

    /** Takes the step, unless it makes no sense now or would lead to a known difference. Returns whether it was taken. */
    boolean offer(Step step) throws Exception {
        if (isOver() || !onClassic.canTake(step)) {
            return false;
        }
        Situation situation = new Situation(step, onClassic, brokers.classic());
        if (known(Difference.Handling.AVOIDED, situation) != null) {
            return false;
        }
        boolean fires = situation.published().stream().anyMatch(send -> send.has("delayed"));
        Difference before = known(Difference.Handling.ENDS_THE_RUN, situation);
        for (MessageReference bystander : situation.bystanders()) {
            onClassic.bystanders.add(bystander.getMessageId());
        }

        long start = System.currentTimeMillis();
        String outcome = answer(() -> onClassic.take(step));
        if (fires) {
            onClassic.events();
            Wait.until("Classic's schedules to fire", () -> !brokers.classic().hasSchedules());
        }
        Observation expected = new Observation(outcome, restOnClassic());
        checkInTime(step, start);
        start = System.currentTimeMillis();
        String outcomeOnFerry = answer(() -> onFerry.take(step));
        if (fires) {
            lookAtFerry(outcomeOnFerry);
            brokers.ofFerry().awaitSchedules();
        }
        compare(expected, outcomeOnFerry);
        if (!isOver()) {
            checkInTime(step, start);
        }

        if (step.has("expires") && !isOver()) {
            Thread.sleep(timeToLive + 1);
            brokers.classic().expireMessages(onClassic.run);
            expected = new Observation(outcome, restOnClassic());
            awaitDeadLetters();
            compare(expected, outcome);
        }

        seenOnClassic.add(expected);
        onClassic.forget(expected.events());
        if (!isOver()) {
            onFerry.forget(expected.events());
        } else {
            explanation = before != null ? before : known(Difference.Handling.ENDS_THE_RUN, situation);
        }
        return true;
    }

    void end() throws Exception {
        onClassic.end();
        brokers.classic().forget(onClassic.run);
        onFerry.end();
    }

    /** Whether Classic did the same in both runs. */
    boolean repeatsOnClassic(Run other) {
        int common = Math.min(steps().size(), other.steps().size());
        return steps().subList(0, common).equals(other.steps().subList(0, common))
                && seenOnClassic.subList(0, common).equals(other.seenOnClassic.subList(0, common));
    }

    /** The steps, with what was seen of each as a comment. It can be replayed as it is. */
    String transcript() {
        StringBuilder text = new StringBuilder();
        for (int index = 0; index < steps().size(); index++) {
            String seen = seenOnClassic.get(index).toString();
            if (isOver() && index == steps().size() - 1) {
                text.append("%s%n#   Classic: %s%n#   FerryMQ: %s%n".formatted(steps().get(index), seen, seenOnFerry));
            } else {
                text.append(seen.isEmpty() ? steps().get(index) + "\n" : "%-52s # %s%n".formatted(steps().get(index), seen));
            }
        }
        return text.toString();
    }

    private Difference known(Difference.Handling handling, Situation situation) {
        for (Difference difference : Difference.values()) {
            if (difference.handling == handling && !brokers.allowed().contains(difference) && difference.arises(situation)) {
                return difference;
            }
        }
        return null;
    }

    /** A client may answer a delivery by itself, as when it rejects a duplicate, so rest takes two equal looks. */
    private Map<String, List<String>> restOnClassic() throws Exception {
        Map<String, List<String>> events = onClassic.events();
        while (true) {
            Wait.until("Classic to come to rest", () -> brokers.classic().isIdle(onClassic.run, onClassic.unconfirmedSends()));
            Map<String, List<String>> earlier = events;
            events = onClassic.events();
            if (events.equals(earlier)) {
                return events;
            }
        }
    }

    private void compare(Observation expected, String outcome) throws Exception {
        Wait.atMost(brokers.lagMs(), () -> {
            Observation seen = lookAtFerry(outcome);
            return seen.equals(expected) || !seen.mayBecome(expected);
        });
        Observation seen = lookAtFerry(outcome);
        if (!seen.equals(expected)) {
            seenOnFerry = seen;
        }
    }

    private Observation lookAtFerry(String outcome) throws Exception {
        try {
            return new Observation(outcome, onFerry.events());
        } catch (ExecutionException | TimeoutException broken) {
            return new Observation(outcome + " and then a round trip failed: " + broken, Map.of());
        }
    }

    /** A message may expire without any consumer hearing of it. */
    private void awaitDeadLetters() throws Exception {
        int expected = brokers.ofClassic().deadLetters(onClassic.run);
        Wait.atMost(brokers.lagMs(), () -> brokers.ofFerry().deadLetters(onFerry.run) == expected);
    }

    private void checkInTime(Step step, long start) throws TooSlow {
        if (step.has("expires") && System.currentTimeMillis() - start >= timeToLive) {
            throw new TooSlow();
        }
    }

    /** A call that hangs is an outcome too. */
    private static String answer(Callable<String> call) throws Exception {
        try {
            return Wait.finish(Wait.start(call));
        } catch (TimeoutException hung) {
            return "no answer";
        }
    }
}
