package tidemill.bench;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** A Nexmark bid, for the queries that give whole bids. */
public final class Bid {
    public long auction;
    public long bidder;
    public long price;
    public long time;
    public String extra;
    /** Null, like the URL, unless the format was asked for them. */
    public String channel;
    public String url;

    String asLine() {
        Line line = new Line().add("auction", auction).add("bidder", bidder).add("price", price);
        if (channel != null) {
            line.add("channel", channel).add("url", url);
        }
        return line.add("date_time", time).add("extra", extra).end();
    }

    static final class Format extends JsonLines<Bid> {
        private static final long serialVersionUID = 1L;

        private final boolean withOrigin;

        Format(boolean withOrigin) {
            this.withOrigin = withOrigin;
        }

        @Override
        public TypeInformation<Bid> getProducedType() {
            return Types.POJO(Bid.class);
        }

        @Override
        Bid emptyRecord() {
            return new Bid();
        }

        @Override
        void readField(Bid bid, String name, JsonParser value) throws IOException {
            switch (name) {
                case "auction" -> bid.auction = value.getLongValue();
                case "bidder" -> bid.bidder = value.getLongValue();
                case "price" -> bid.price = value.getLongValue();
                case "date_time" -> bid.time = value.getLongValue();
                case "extra" -> bid.extra = value.getText();
                case "channel" -> bid.channel = withOrigin ? value.getText() : null;
                case "url" -> bid.url = withOrigin ? value.getText() : null;
                default -> {}
            }
        }
    }
}
