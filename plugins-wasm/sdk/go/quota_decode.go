package sdk

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A quotaDecoder reads a QuotaQuery as the generated code does, but cuts amounts and their lists from large
// allocations. A query comes with every pod, and allocating its amounts one by one costs more than answering it.
//
// It reads only the leading fields that it expects. The generated code merges in the rest, so other encodings and
// later fields keep their meaning. Nothing is used twice, so a plugin may keep what it is given.
type quotaDecoder struct {
	amounts  []Amount
	pointers []*Amount
}

// slabAmounts is how many amounts are allocated together.
const slabAmounts = 256

// The numbers of the fields that are read here.
const (
	queryChanges, queryClaims = 1, 2
	changesUsage              = 4
	claimPod                  = 1
	// A Usage and a QuotaPod both begin with their quota, and go on with lists of amounts.
	quotaName, firstList        = 1, 2
	amountResource, amountValue = 1, 2
)

func (d *quotaDecoder) query(data []byte, query *abi.QuotaQuery) error {
	if body, rest, ok := cutField(data, queryChanges); ok {
		query.Changes, data = &QuotaChanges{}, rest
		if err := d.changes(body, query.Changes); err != nil {
			return err
		}
	}
	for body, rest, ok := cutField(data, queryClaims); ok; body, rest, ok = cutField(data, queryClaims) {
		claim := &Claim{}
		query.Claims, data = append(query.Claims, claim), rest
		if err := d.claim(body, claim); err != nil {
			return err
		}
	}
	return query.UnmarshalVTUnsafe(data)
}

func (d *quotaDecoder) changes(data []byte, changes *QuotaChanges) error {
	for body, rest, ok := cutField(data, changesUsage); ok; body, rest, ok = cutField(data, changesUsage) {
		u := &Usage{}
		changes.Usage, data = append(changes.Usage, u), rest
		body = d.lists(body, &u.Quota, &u.Request, &u.Used, &u.NonPreemptibleRequest, &u.NonPreemptibleUsed, &u.Leaving, &u.SmallestWaiting)
		if err := u.UnmarshalVTUnsafe(body); err != nil {
			return err
		}
	}
	return changes.UnmarshalVTUnsafe(data)
}

func (d *quotaDecoder) claim(data []byte, claim *Claim) error {
	if body, rest, ok := cutField(data, claimPod); ok {
		claim.Pod, data = &QuotaPod{}, rest
		if err := claim.Pod.UnmarshalVTUnsafe(d.lists(body, &claim.Pod.Quota, &claim.Pod.Amounts)); err != nil {
			return err
		}
	}
	return claim.UnmarshalVTUnsafe(data)
}

// lists reads a quota's name and the lists that follow it, and returns what is left.
func (d *quotaDecoder) lists(data []byte, quota *string, lists ...*[]*Amount) []byte {
	if name, rest, ok := cutField(data, quotaName); ok {
		*quota, data = unsafe.String(unsafe.SliceData(name), len(name)), rest
	}
	for i, list := range lists {
		if cap(d.pointers) < slabAmounts/16 {
			d.pointers = make([]*Amount, 0, slabAmounts)
		}
		found := d.pointers
		for tag := bytesTag(firstList + byte(i)); len(data) > 0 && data[0] == tag; {
			amount, rest := d.amount(data)
			if amount == nil {
				break
			}
			found, data = append(found, amount), rest
		}
		if len(found) > 0 {
			*list, d.pointers = slices.Clip(found), found[len(found):]
		}
	}
	return data
}

// amount reads the field that data begins with. It returns nil unless that is a short name and perhaps a value.
func (d *quotaDecoder) amount(data []byte) (_ *Amount, rest []byte) {
	const header = 4 // The field's tag and length, and the name's.
	if len(data) <= header || data[1] >= 0x80 || data[2] != bytesTag(amountResource) {
		return nil, nil
	}
	end, nameEnd := 2+int(data[1]), header+int(data[3])
	if end > len(data) || nameEnd > end {
		return nil, nil
	}
	var value int64
	if nameEnd < end {
		digits := data[nameEnd+1 : end]
		if data[nameEnd] != amountValue<<3 || len(digits) == 0 || len(digits) > 9 {
			return nil, nil
		}
		for i, digit := range digits {
			if isLast := digit < 0x80; isLast != (i == len(digits)-1) {
				return nil, nil
			}
			value |= int64(digit&0x7f) << (7 * uint(i))
		}
	}
	if len(d.amounts) == 0 {
		d.amounts = make([]Amount, slabAmounts)
	}
	amount := &d.amounts[0]
	amount.Resource, amount.Value, d.amounts = unsafe.String(&data[header], nameEnd-header), value, d.amounts[1:]
	return amount, data[end:]
}

func bytesTag(number byte) byte { return number<<3 | 2 }

// cutField splits data after its first field, if that has the number and holds a string or a message.
func cutField(data []byte, number byte) (body, rest []byte, ok bool) {
	if len(data) == 0 || data[0] != bytesTag(number) {
		return nil, nil, false
	}
	length, size := binary.Uvarint(data[1:])
	if size <= 0 || length > uint64(len(data)-1-size) {
		return nil, nil, false
	}
	data = data[1+size:]
	return data[:length], data[length:], true
}
