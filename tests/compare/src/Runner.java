import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/** Runs whole programs, and shrinks those that differ. */
final class Runner {
    private interface Program {
        void offerSteps(Run run) throws Exception;
    }

    private static final long SHORTEST_TIME_TO_LIVE_MS = 150;
    /** Options without which a step means nothing. */
    private static final Set<String> ESSENTIAL = Set.of("n", "to", "from", "consumer", "branch");

    private final Run.Brokers brokers;

    Runner(Run.Brokers brokers) {
        this.brokers = brokers;
    }

    Run generate(long seed) throws Exception {
        return run(run -> new Generator(seed, run).write());
    }

    Run replay(List<Step> steps) throws Exception {
        return run(run -> {
            for (Step step : steps) {
                run.offer(step);
            }
        });
    }

    /** Takes out clients, then stretches of steps, then options, for as long as the brokers still differ. */
    Run shrink(Run differing) throws Exception {
        Run best = differing;
        for (String client : differing.steps().stream().map(Step::client).distinct().toList()) {
            best = better(best, best.steps().stream().filter(step -> !step.client().equals(client)).toList());
        }
        for (int length = Math.max(1, best.steps().size() / 4); length > 1; length /= 2) {
            best = withoutStretches(best, length);
        }
        for (Run before = null; before != best; ) {
            before = best;
            best = withoutOptions(withoutStretches(best, 1));
        }
        return best;
    }

    private Run withoutStretches(Run best, int length) throws Exception {
        for (int end = best.steps().size() - 1; end > 0; end = Math.min(end - length, best.steps().size() - 1)) {
            List<Step> steps = new ArrayList<>(best.steps());
            steps.subList(Math.max(0, end - length), end).clear();
            best = better(best, steps);
        }
        return best;
    }

    /** Tries each option first on all steps at once, since some are only allowed on all or on none. */
    private Run withoutOptions(Run best) throws Exception {
        for (String option : best.steps().stream().flatMap(step -> step.options().keySet().stream()).distinct().toList()) {
            if (ESSENTIAL.contains(option)) {
                continue;
            }
            best = better(best, best.steps().stream().map(step -> step.without(option)).toList());
            for (int index = 0; index < best.steps().size(); index++) {
                List<Step> steps = new ArrayList<>(best.steps());
                steps.set(index, steps.get(index).without(option));
                best = better(best, steps);
            }
        }
        return best;
    }

    private Run better(Run best, List<Step> steps) throws Exception {
        if (steps.equals(best.steps())) {
            return best;
        }
        Run run = replay(steps);
        return run.differs() ? run : best;
    }

    private Run run(Program program) throws Exception {
        for (long timeToLive = SHORTEST_TIME_TO_LIVE_MS; ; timeToLive *= 3) {
            Run run = new Run(brokers, timeToLive);
            try {
                program.offerSteps(run);
                return run;
            } catch (Run.TooSlow slow) {
                // The next round gives messages longer to live.
            } catch (Exception failure) {
                throw new IllegalStateException("the comparison itself failed after " + run.steps(), failure);
            } finally {
                run.end();
            }
        }
    }
}
