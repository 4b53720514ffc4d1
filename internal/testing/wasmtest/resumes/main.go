// Resumes prints what it works out in each of the ways in which Go stops a function and enters it again.
package main

import (
	"fmt"
	"iter"
	"reflect"
	"runtime"
	"slices"
)

func init() {
	fmt.Println("stack", depth(20_000))
	fmt.Println("switches", switches())
	fmt.Println("recovered", recovered(nil), recovered([]int{1}), deferredInALoop(4))
	fmt.Println("reflected", reflect.ValueOf(depth).Call([]reflect.Value{reflect.ValueOf(50_000)})[0])
	next, stop := iter.Pull(slices.Values([]int{7, 8}))
	defer stop()
	first, _ := next()
	second, _ := next()
	fmt.Println("pulled", first, second)
}

func depth(n int) int {
	if n == 0 {
		return 0
	}
	return depth(n-1) + 1
}

func switches() (sum int) {
	numbers := make(chan int)
	go func() {
		defer close(numbers)
		for tens := range 10 {
			for ones := range 10 {
				numbers <- 10*tens + ones
			}
			runtime.GC()
		}
	}()
	for n := range numbers {
		sum += n
	}
	return sum
}

func recovered(list []int) (n int) {
	defer func() {
		if recover() != nil {
			n = -1
		}
	}()
	return list[0]
}

func deferredInALoop(times int) (n int) {
	defer func() { _ = recover() }()
	for i := range times {
		defer func() { runtime.Gosched(); n += i + 1 }()
	}
	panic("the only way out")
}

func main() {}
