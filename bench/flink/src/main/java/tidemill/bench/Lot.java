package tidemill.bench;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** A Nexmark auction, and its highest bid so far. */
public final class Lot {
    static final long NO_BID = -1;

    public long id;
    public long category;
    public long opens;
    public long expires;
    public long best = NO_BID;

    /** Returns whether the bid took the lead. */
    boolean offer(long time, long price) {
        boolean leads = opens <= time && time <= expires && price > best;
        if (leads) {
            best = price;
        }
        return leads;
    }

    static final class Format extends JsonLines<Lot> {
        private static final long serialVersionUID = 1L;

        @Override
        public TypeInformation<Lot> getProducedType() {
            return Types.POJO(Lot.class);
        }

        @Override
        Lot emptyRecord() {
            return new Lot();
        }

        @Override
        void readField(Lot lot, String name, JsonParser value) throws IOException {
            switch (name) {
                case "id" -> lot.id = value.getLongValue();
                case "category" -> lot.category = value.getLongValue();
                case "date_time" -> lot.opens = value.getLongValue();
                case "expires" -> lot.expires = value.getLongValue();
                default -> {}
            }
        }
    }
}
