import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** What an application saw of one step: the call's outcome, and by consumer or client, what came unasked. */
record Observation(String outcome, Map<String, List<String>> events) {
    /** Whether more events could still make this equal to the other. */
    boolean mayBecome(Observation other) {
        return outcome.equals(other.outcome) && events.entrySet().stream().allMatch(entry -> {
            List<String> all = other.events.getOrDefault(entry.getKey(), List.of());
            return all.size() >= entry.getValue().size() && all.subList(0, entry.getValue().size()).equals(entry.getValue());
        });
    }

    @Override
    public String toString() {
        List<String> parts = new ArrayList<>();
        if (!outcome.isEmpty()) {
            parts.add(outcome);
        }
        for (var entry : events.entrySet()) {
            parts.add(entry.getKey() + " gets " + String.join(", ", entry.getValue()));
        }
        return String.join("; ", parts);
    }
}
