package kit;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;

/** Whoever started the kit and controls the broker's processes. A request is a line out, answered by a line in. */
public final class Operator {
    private static final BufferedReader ANSWERS = new BufferedReader(new InputStreamReader(System.in));

    private Operator() {}

    /** Returns once the broker has been killed and serves again. */
    public static synchronized void crash() throws IOException {
        System.out.println("> crash");
        Checks.same("the operator's answer", "done", ANSWERS.readLine());
    }
}
