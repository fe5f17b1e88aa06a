package rowtailor;

import io.debezium.bean.StandardBeanNames;
import io.debezium.bean.spi.BeanRegistry;
import io.debezium.config.Configuration;
import io.debezium.converters.custom.CustomConverterServiceProvider;
import io.debezium.relational.Column;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.TableId;
import io.debezium.relational.ValueConverter;
import io.debezium.relational.ValueConverterProvider;
import io.debezium.service.spi.ServiceRegistry;
import java.util.List;
import java.util.Optional;
import org.apache.kafka.connect.data.SchemaBuilder;

/** Replaces some of a connector's value converters. A converter that the user has configured still wins. */
abstract class ConverterOverrides extends CustomConverterRegistry {
    private CustomConverterRegistry users;
    BeanRegistry beans;

    ConverterOverrides() {
        super(List.of());
    }

    /** The replacement for a column's converter, or null to keep Debezium's. */
    abstract ValueConverter overrideFor(TableId table, Column column);

    void registerIn(ServiceRegistry registry) {
        registry.registerServiceProvider(new CustomConverterServiceProvider() {
            @Override
            public CustomConverterRegistry createService(Configuration config, ServiceRegistry services) {
                users = super.createService(config, services);
                beans = services.getService(BeanRegistry.class);
                return ConverterOverrides.this;
            }
        });
    }

    ValueConverterProvider builtIns() {
        return beans.lookupByName(StandardBeanNames.VALUE_CONVERTER, ValueConverterProvider.class);
    }

    @Override
    public Optional<SchemaBuilder> registerConverterFor(TableId table, Column column, Object defaultValue) {
        return users.registerConverterFor(table, column, defaultValue);
    }

    @Override
    public Optional<ValueConverter> getValueConverter(TableId table, Column column) {
        return users.getValueConverter(table, column).or(() -> Optional.ofNullable(overrideFor(table, column)));
    }
}
