package fleet

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) offers() *cobra.Command {
	return &cobra.Command{
		Use:     "offers",
		Short:   "List the machines that clouds and autoscaled pools give on request",
		Example: "  berth offers",
		Args:    cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			offers, err := berth.Offers(ctx)
			if err != nil {
				return err
			}
			return a.Result(offers, func() { a.printOffers(offers) })
		}),
	}
}

func (a *app) printOffers(offers []events.OfferStatus) {
	if len(offers) == 0 {
		a.Notef("there are no offers; they come from the backends in the settings")
		return
	}
	rows := [][]string{{"OFFER", "GPUS", "CPU", "MEMORY", "PRICE", "FREE", "IN USE", "NOTES"}}
	for _, offer := range offers {
		gpus := "-"
		price := console.PriceText(offer.Paid, offer.Price)
		notes := console.Localized(offer.Message)
		if offer.Estimated {
			price = "about " + price
		}
		if offer.GPU != nil {
			gpus = fmt.Sprintf("%d %s", offer.GPUs, offer.GPU.Spelling())
		}
		if offer.Reservation != "" {
			notes = strings.TrimSuffix("in the reservation "+offer.Reservation+", "+notes, ", ")
		}
		rows = append(rows, []string{
			offer.Name, gpus, events.Cores(offer.CPUMilli).String(), events.Size(offer.MemoryBytes).Rounded(), price,
			fmt.Sprintf("%d/%d", offer.Free, offer.Limit), strconv.Itoa(offer.InUse), notes,
		})
	}
	a.Table("", rows)
}

// mentionOffers keeps a list of nodes from passing for all that there is.
func (a *app) mentionOffers(ctx context.Context, berth *client.Client) {
	offers, err := berth.Offers(ctx)
	if err == nil && len(offers) > 0 { // it is only a hint
		a.Notef("berth offers lists the machines that can be had on request")
	}
}
