package rowtailor;

import com.github.shyiko.mysql.binlog.GtidSet;
import java.util.Map;
import java.util.TreeMap;

/** The transactions up to a place in the log. MariaDB names them by the last one of each domain. */
final class Gtids {
    private final GtidSet set;
    private final Map<String, String> lastByDomain = new TreeMap<>();

    Gtids(String text, boolean isMariaDb) {
        set = isMariaDb ? null : new GtidSet(text);
        for (String gtid : isMariaDb && !text.isEmpty() ? text.split(",") : new String[0]) {
            add(gtid);
        }
    }

    /** False if it was there already. */
    boolean add(String gtid) {
        return set != null ? set.add(gtid) : !gtid.equals(lastByDomain.put(domainOf(gtid), gtid));
    }

    /** Whether a transaction that follows these is one of the later ones. */
    boolean leadsTo(String next, Gtids later) {
        if (set != null) {
            return new GtidSet(next).isContainedWithin(later.set);
        }
        return later.lastByDomain.containsKey(domainOf(next)) && isBehind(domainOf(next), later);
    }

    boolean hasReached(Gtids later) {
        return set != null ? later.set.isContainedWithin(set) : later.lastByDomain.keySet().stream().noneMatch(each -> isBehind(each, later));
    }

    private boolean isBehind(String domain, Gtids later) {
        return numberOf(lastByDomain.getOrDefault(domain, "0")) < numberOf(later.lastByDomain.get(domain));
    }

    private static String domainOf(String gtid) {
        return gtid.substring(0, gtid.indexOf('-'));
    }

    private static long numberOf(String gtid) {
        return Long.parseLong(gtid.substring(gtid.lastIndexOf('-') + 1));
    }

    @Override
    public String toString() {
        return set != null ? set.toString() : String.join(",", lastByDomain.values());
    }
}
