package guest

import (
	"encoding/binary"
	"fmt"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// maxAnswerFields bounds the host's memory: a message of two bytes takes up to 250 once it is decoded.
const maxAnswerFields = 1 << 19

func decode(encoded []byte) (*abi.Answer, error) {
	if len(encoded) > 2*maxAnswerFields && countFields(encoded, 2) > maxAnswerFields {
		return nil, fmt.Errorf("its answer has more than %d messages and strings", maxAnswerFields)
	}
	answer := &abi.Answer{}
	if err := answer.UnmarshalVT(encoded); err != nil {
		return nil, fmt.Errorf("its answer is not an Answer message: %w", err)
	}
	return answer, nil
}

// countFields counts the fields that have a length, so many levels deep. The decoder skips groups and may
// forgive overlong numbers, so past either it supposes the worst.
func countFields(message []byte, depth int) (count int) {
	const varint, fixed64, sized, fixed32 = 0, 1, 2, 5
	for len(message) > 0 {
		key, n := binary.Uvarint(message)
		if n <= 0 {
			return count + len(message)/2
		}
		message = message[n:]
		value, n := binary.Uvarint(message)
		switch kind := key & 7; {
		case kind == varint && n > 0:
		case kind == fixed64:
			n = 8
		case kind == fixed32:
			n = 4
		case kind == sized && n > 0 && value <= uint64(len(message)-n):
			if count++; depth > 1 {
				count += countFields(message[n:][:value], depth-1)
			}
			n += int(value)
		default:
			return count + len(message)/2
		}
		message = message[min(n, len(message)):]
	}
	return count
}
