package rowtailor;

import io.debezium.connector.postgresql.PgOid;
import io.debezium.connector.postgresql.PostgresConnector;
import io.debezium.connector.postgresql.PostgresConnectorConfig;
import io.debezium.connector.postgresql.PostgresConnectorTask;
import io.debezium.connector.postgresql.PostgresSchema;
import io.debezium.connector.postgresql.UnchangedToastedReplicationMessageColumn;
import io.debezium.connector.postgresql.connection.PostgresConnection;
import io.debezium.connector.postgresql.connection.ReplicationConnection;
import io.debezium.data.Bits;
import io.debezium.data.VariableScaleDecimal;
import io.debezium.relational.Column;
import io.debezium.relational.TableId;
import io.debezium.relational.ValueConverter;
import io.debezium.relational.ValueConverterProvider;
import io.debezium.service.spi.ServiceRegistry;
import java.sql.SQLException;
import java.sql.Types;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.errors.DataException;
import org.apache.kafka.connect.source.SourceRecord;
import org.postgresql.jdbc.PgArray;

/**
 * Debezium's connector, with two of its conversions corrected.
 *
 * <p>It has no placeholder for an unchanged TOAST value of a vector, a geometry or most arrays, so
 * an ordinary UPDATE gives a null or stops it for good. And it turns a nested array into nulls.
 */
public final class ExactPostgresConnector extends PostgresConnector {
    @Override
    public Class<Task> taskClass() {
        return Task.class;
    }

    /**
     * Debezium picks the query of a signalled snapshot by the connector's exact class. Failing that
     * it takes any on the class path, and with MongoDB's it skips every table.
     */
    @Override
    public List<Map<String, String>> taskConfigs(int maxTasks) {
        Map<String, String> config = new HashMap<>(super.taskConfigs(maxTasks).get(0));
        config.put("connector.class", PostgresConnector.class.getName());
        return List.of(config);
    }

    public static final class Task extends PostgresConnectorTask {
        @Override
        protected void registerServiceProviders(ServiceRegistry registry) {
            super.registerServiceProviders(registry);
            new Converters().registerIn(registry);
        }

        /** Debezium turns its metrics on again when the stream begins, and has no hook there. */
        @Override
        public List<SourceRecord> doPoll() throws InterruptedException {
            Optional.ofNullable(coordinator).ifPresent(Bridge::stopMetrics);
            return super.doPoll();
        }

        @Override
        protected ReplicationConnection buildReplicationConnection(
                PostgresConnection jdbc, PostgresSchema schema, PostgresConnectorConfig config) throws SQLException {
            ReplicationConnection connection = super.buildReplicationConnection(jdbc, schema, config);
            PgOutputTap.OPEN.get(config.getConfig().getString("rowtailor.tap")).attachTo(connection);
            return connection;
        }
    }

    private static final class Converters extends ConverterOverrides {
        private boolean knowsPlaceholders;

        @Override
        ValueConverter overrideFor(TableId table, Column column) {
            var builtIn = builtIns();
            SchemaBuilder builder = builtIn.schemaBuilder(column);
            if (!knowsPlaceholders) {
                learnPlaceholder(builtIn, "text", Types.VARCHAR, PgOid.TEXT);
                learnPlaceholder(builtIn, "bytea", Types.BINARY, PgOid.BYTEA);
                knowsPlaceholders = true;
            }
            if (builder == null || !lacksPlaceholder(builder)) {
                return null;
            }
            // Debezium's own converters for these two need the schema with its default, which is not known here.
            boolean needsDefault = List.of(Bits.LOGICAL_NAME, VariableScaleDecimal.LOGICAL_NAME).contains(String.valueOf(builder.name()));
            if (needsDefault && column.defaultValueExpression().isPresent()) {
                return null;
            }
            Schema schema = (column.isOptional() ? builder.optional() : builder).build();
            ValueConverter converter = builtIn.converter(column, new Field(column.name(), 0, schema));
            if (converter == null) {
                return null;
            }
            return data -> {
                if (data == UnchangedToastedReplicationMessageColumn.UNCHANGED_TOAST_VALUE) {
                    return SpecialValues.unavailable(schema);
                }
                return data instanceof PgArray array ? convertArray(array, converter) : converter.convert(data);
            };
        }
    }

    /** Debezium's placeholders for arrays and maps hold the same objects as those for text and bytea. */
    private static void learnPlaceholder(ValueConverterProvider builtIn, String type, int jdbcType, int oid) {
        Column column = Column.editor().name(type).type(type).jdbcType(jdbcType).nativeType(oid).optional(true).create();
        ValueConverter converter = builtIn.converter(column, new Field(type, 0, builtIn.schemaBuilder(column).build()));
        SpecialValues.addPlaceholder(converter.convert(UnchangedToastedReplicationMessageColumn.UNCHANGED_TOAST_VALUE));
    }

    private static boolean lacksPlaceholder(Schema schema) {
        return schema.type() == Schema.Type.ARRAY || schema.type() == Schema.Type.STRUCT || Bits.LOGICAL_NAME.equals(schema.name());
    }

    private static Object convertArray(PgArray array, ValueConverter converter) {
        try {
            Object[] items = (Object[]) array.getArray();
            return items instanceof Object[][] ? convertNested(items, converter) : converter.convert(array);
        } catch (SQLException error) {
            throw new DataException(error);
        }
    }

    private static Object convertNested(Object[] items, ValueConverter converter) {
        if (items instanceof Object[][] rows) {
            return new SpecialValues.NestedArray(Arrays.stream(rows).map(row -> convertNested(row, converter)).toList());
        }
        return converter.convert(Arrays.asList(items));
    }
}
