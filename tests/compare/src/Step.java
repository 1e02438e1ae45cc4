import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** One line of a program: a client, a verb and options, as in {@code c1 send n=4 to=a group=g1 large}. */
record Step(String client, Verb verb, Map<String, String> options) {
    enum Verb {
        /** Opens a connection with one session. Options: mode, failover, redeliveries. */
        CONNECT,
        CLOSE,
        /** Cuts the socket, for good. */
        CRASH,
        /** Cuts the socket of a failover client, and keeps it from reconnecting. */
        UNPLUG,
        /** Lets an unplugged client reconnect and replay its state. */
        PLUG,
        /**
         * Options: n, to, transient, large, priority, color, group, seq, expires, delayed, and unanswered, which loses the
         * broker's answer with the socket so that the client sends the message again.
         */
        SEND,
        /** Opens a consumer. Options: consumer, from, prefetch, color, priority, exclusive, durable, nolocal. */
        CONSUME,
        /** Closes a consumer. */
        STOP,
        UNSUBSCRIBE,
        /** Calls receiveNoWait on a consumer. */
        RECEIVE,
        /** Calls acknowledge on message n. */
        ACKNOWLEDGE,
        RECOVER,
        COMMIT,
        ROLLBACK,
        /** Starts a branch, or joins one that exists. */
        XA_START,
        XA_END,
        XA_PREPARE,
        /** Commits a branch, in one phase unless it is prepared. */
        XA_COMMIT,
        XA_ROLLBACK,
        XA_RECOVER,
        BROWSE;

        @Override
        public String toString() {
            return name().toLowerCase(Locale.ROOT).replace('_', '-');
        }
    }

    static Step parse(String line) {
        String[] words = line.trim().split("\\s+");
        if (words.length < 2) {
            throw new IllegalArgumentException("a step needs a client and a verb: " + line);
        }
        Map<String, String> options = new LinkedHashMap<>();
        for (int index = 2; index < words.length; index++) {
            String[] pair = words[index].split("=", 2);
            options.put(pair[0], pair.length == 2 ? pair[1] : "");
        }
        return new Step(words[0], Verb.valueOf(words[1].toUpperCase(Locale.ROOT).replace('-', '_')), options);
    }

    boolean has(String option) {
        return options.containsKey(option);
    }

    String get(String option) {
        return options.get(option);
    }

    int number(String option, int otherwise) {
        return has(option) ? Integer.parseInt(get(option)) : otherwise;
    }

    /** Where the step sends, consumes or browses. */
    Target target() {
        return Target.named(has("to") ? get("to") : get("from"));
    }

    Step without(String option) {
        Map<String, String> rest = new LinkedHashMap<>(options);
        rest.remove(option);
        return new Step(client, verb, rest);
    }

    @Override
    public String toString() {
        StringBuilder line = new StringBuilder(client + " " + verb);
        for (var option : options.entrySet()) {
            line.append(' ').append(option.getKey()).append(option.getValue().isEmpty() ? "" : "=" + option.getValue());
        }
        return line.toString();
    }
}
