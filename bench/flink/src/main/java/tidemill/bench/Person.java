package tidemill.bench;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** The fields of a Nexmark person that the queries use. */
public final class Person {
    public long id;
    public long time;
    public String name;
    public String city;
    public String state;

    static final class Format extends JsonLines<Person> {
        private static final long serialVersionUID = 1L;

        private final boolean withAddress;

        Format(boolean withAddress) {
            this.withAddress = withAddress;
        }

        @Override
        public TypeInformation<Person> getProducedType() {
            return Types.POJO(Person.class);
        }

        @Override
        Person emptyRecord() {
            return new Person();
        }

        @Override
        void readField(Person person, String name, JsonParser value) throws IOException {
            switch (name) {
                case "id" -> person.id = value.getLongValue();
                case "date_time" -> person.time = value.getLongValue();
                case "name" -> person.name = value.getText();
                case "city" -> person.city = withAddress ? value.getText() : null;
                case "state" -> person.state = withAddress ? value.getText() : null;
                default -> {}
            }
        }
    }
}
