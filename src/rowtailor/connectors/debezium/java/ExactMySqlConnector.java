package rowtailor;

import io.debezium.bean.StandardBeanNames;
import io.debezium.bean.spi.BeanRegistry;
import io.debezium.config.Configuration;
import io.debezium.connector.mysql.MySqlConnector;
import io.debezium.connector.mysql.MySqlConnectorTask;
import io.debezium.relational.Column;
import io.debezium.relational.RelationalDatabaseSchema;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.service.spi.ServiceRegistry;
import io.debezium.snapshot.SnapshotQueryProvider;
import io.debezium.snapshot.spi.SnapshotQuery;
import java.sql.Types;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;

/** Debezium's connector, changed so that a value is the same in a snapshot and in the stream. */
public final class ExactMySqlConnector extends MySqlConnector {
    @Override
    public Class<Task> taskClass() {
        return Task.class;
    }

    public static final class Task extends MySqlConnectorTask {
        @Override
        protected void registerServiceProviders(ServiceRegistry registry) {
            super.registerServiceProviders(registry);
            new MySqlConverters().registerIn(registry);
            registry.registerServiceProvider(new SnapshotQueryProvider(List.of()) {
                @Override
                public SnapshotQuery createService(Configuration config, ServiceRegistry services) {
                    return new ExactQuery(services.getService(BeanRegistry.class));
                }
            });
        }
    }

    private record ExactQuery(BeanRegistry beans) implements SnapshotQuery {
        @Override
        public String name() {
            return "exact";
        }

        @Override
        public void configure(Map<String, ?> properties) {}

        @Override
        public Optional<String> snapshotQuery(String quotedId, List<String> quotedColumns) {
            var schema = beans.lookupByName(StandardBeanNames.DATABASE_SCHEMA, RelationalDatabaseSchema.class);
            TableId id = TableId.parse(quotedId);
            Table table = schema.tableFor(id);
            String selected = quotedColumns.stream().map(name -> select(table, name)).collect(Collectors.joining(", "));
            return Optional.of("SELECT " + selected + " FROM " + quotedId);
        }

        private static String select(Table table, String quoted) {
            if (quoted.equals("*")) {
                return quoted;
            }
            Column column = table.columnWithName(quoted.substring(1, quoted.length() - 1).replace("``", "`"));
            String expression = switch (column.jdbcType()) {
                // The server prints only six digits of a FLOAT.
                case Types.FLOAT, Types.REAL -> "%1$s + 0e0 AS %1$s";
                // The driver's calendar lacks these ten days. With a T in it, the value reaches
                // MySqlConverters as text.
                case Types.TIMESTAMP -> "IF(%1$s >= '1582-10-05' AND %1$s < '1582-10-15', REPLACE(%1$s, ' ', 'T'), %1$s) AS %1$s";
                default -> "%s";
            };
            return expression.formatted(quoted);
        }
    }
}
