import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import javax.transaction.xa.Xid;

/** An XA branch that has not been committed or rolled back, as the program's transaction manager knows it. */
final class Branch implements Xid {
    final String name;
    /** Who has started it, in order. A client that has started it twice is here twice. */
    final List<Client> members = new ArrayList<>();
    /** The members that are between start and end. */
    final Set<Client> active = new HashSet<>();
    /** The members that have received a message in it. */
    final Set<Client> receivers = new HashSet<>();
    final List<Step> sends = new ArrayList<>();
    boolean isPrepared;

    private final String run;

    Branch(String run, String name) {
        this.run = run;
        this.name = name;
    }

    @Override
    public int getFormatId() {
        return 4711;
    }

    @Override
    public byte[] getGlobalTransactionId() {
        return run.getBytes(StandardCharsets.UTF_8);
    }

    @Override
    public byte[] getBranchQualifier() {
        return name.getBytes(StandardCharsets.UTF_8);
    }
}
