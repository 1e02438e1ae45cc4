package cases;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import kit.Branch;
import kit.Checks;

/** A transaction manager for one resource manager. Its process never dies, so its log is in memory. */
final class TransactionManager {
    private final String name;
    private final AtomicInteger begun = new AtomicInteger();
    private final Set<String> active = ConcurrentHashMap.newKeySet();
    private final Set<String> decidedToCommit = ConcurrentHashMap.newKeySet();
    /** Transactions that were meant to commit, and that the broker or the client refused. */
    final AtomicInteger refused = new AtomicInteger();

    TransactionManager(String name) {
        this.name = name;
    }

    boolean isIdle() {
        return active.isEmpty();
    }

    /** Finishes the prepared branches that no transaction is seeing to. */
    void recover(XAResource resource) throws XAException {
        for (Xid xid : resource.recover(XAResource.TMSTARTRSCAN)) {
            String global = new String(xid.getGlobalTransactionId());
            if (!global.startsWith(name) || active.contains(global)) {
                continue;
            }
            try {
                if (decidedToCommit.contains(global)) {
                    resource.commit(xid, false);
                } else {
                    resource.rollback(xid);
                }
            } catch (XAException failure) {
                Checks.same("the error for a branch that has just ended", XAException.XAER_NOTA, failure.errorCode);
            }
        }
    }

    final class Transaction {
        private final Branch branch = new Branch(name + "-" + begun.incrementAndGet(), "1");
        private final List<XAResource> resources = new ArrayList<>();

        /** The first resource begins the branch, and the others join it. */
        void enlist(XAResource resource) throws XAException {
            active.add(branch.global());
            boolean joins = !resources.isEmpty();
            Checks.check(!joins || resources.get(0).isSameRM(resource), "two connections name different brokers");
            resource.start(branch, joins ? XAResource.TMJOIN : XAResource.TMNOFLAGS);
            resources.add(resource);
        }

        void commit(boolean onePhase) {
            XAResource first = resources.get(0);
            try {
                end(XAResource.TMSUCCESS);
                if (onePhase || first.prepare(branch) == XAResource.XA_OK) {
                    decidedToCommit.add(branch.global());
                    first.commit(branch, onePhase);
                }
            } catch (XAException refusal) {
                refused.incrementAndGet();
                if (!decidedToCommit.contains(branch.global())) {
                    abandon();
                }
            }
            active.remove(branch.global());
        }

        void rollback() {
            try {
                end(XAResource.TMFAIL);
            } catch (XAException alreadyRolledBack) {
                // The rollback follows either way.
            }
            abandon();
            active.remove(branch.global());
        }

        /** Ends every resource's work, even if one of them fails. */
        private void end(int flag) throws XAException {
            XAException failure = null;
            for (XAResource resource : resources) {
                try {
                    resource.end(branch, flag);
                } catch (XAException e) {
                    failure = e;
                }
            }
            if (failure != null) {
                throw failure;
            }
        }

        private void abandon() {
            try {
                resources.get(0).rollback(branch);
            } catch (XAException alreadyGone) {
                // If it is still prepared, recovery finds it.
            }
        }
    }
}
