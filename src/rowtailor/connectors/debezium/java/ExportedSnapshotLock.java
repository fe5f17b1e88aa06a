package rowtailor;

import io.debezium.config.Configuration;
import io.debezium.service.spi.ServiceRegistry;
import io.debezium.snapshot.SnapshotLockProvider;
import io.debezium.snapshot.spi.SnapshotLock;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;

/**
 * Makes PostgreSQL's connector read the exported snapshot that the property rowtailor.snapshot names.
 * Its locking statement is the one place where it runs our SQL in the transaction that reads the rows.
 */
final class ExportedSnapshotLock extends SnapshotLockProvider {
    @Override
    public SnapshotLock createService(Configuration config, ServiceRegistry services) {
        String exported = config.getString("rowtailor.snapshot");
        if (exported == null) {
            return super.createService(config, services);
        }
        return new SnapshotLock() {
            @Override
            public String name() {
                return "rowtailor";
            }

            @Override
            public void configure(Map<String, ?> properties) {}

            @Override
            public Optional<String> tableLockingStatement(Duration timeout, String table) {
                return Optional.of("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '" + exported + "';");
            }
        };
    }
}
