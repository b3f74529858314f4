package scratch

import "context"

// Offer is what package author already has open when it calls verify.Run. It travels in the
// context, so that verify's public Config needs no field that users could not fill.
type Offer struct {
	Server *Server

	// Installed has the previous release and nothing later. It may be nil.
	Installed *Database

	// Settled is set if that release's install left nothing to wait for its commit. A fresh install of
	// the next release is then the same as an upgrade, even if it is a single transaction.
	Settled bool
}

type offerKey struct{}

// Within returns a context that carries the offer.
func (o Offer) Within(ctx context.Context) context.Context {
	return context.WithValue(ctx, offerKey{}, o)
}

// Offered returns the offer that a context carries, if it has one.
func Offered(ctx context.Context) (Offer, bool) {
	offer, ok := ctx.Value(offerKey{}).(Offer)
	return offer, ok
}
