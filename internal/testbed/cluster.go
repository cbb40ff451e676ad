package testbed

import (
	"errors"
	"fmt"
)

// Cluster starts a Redis Cluster of three even shards. The first three nodes are the
// masters, in the order of their slots, and any after them their replicas.
func Cluster(withReplicas bool) (nodes Nodes, err error) {
	binary, err := Binary()
	count := 3
	if withReplicas {
		count = 6
	}
	var servers []*child
	for len(servers) < count && err == nil {
		s := &child{binary: binary, args: []string{"--cluster-enabled", "yes", "--cluster-node-timeout", "1000"}}
		nodes, servers = append(nodes, s), append(servers, s)
		for try := 0; try == 0 || (err != nil && try < 5); try++ { // the port of its bus, 10,000 higher, may be in use
			s.Close()
			err = s.init(false)
		}
	}
	if err == nil {
		err = join(servers)
	}
	if err != nil {
		nodes.Close()
		return nil, err
	}
	return nodes, nil
}

func join(servers []*child) (err error) {
	const slots = 16384
	for i, s := range servers {
		err = errors.Join(err, s.commands(fmt.Sprint("CLUSTER SET-CONFIG-EPOCH ", i+1)))
		if i < 3 {
			line := []byte("CLUSTER ADDSLOTS")
			for slot := i * slots / 3; slot < (i+1)*slots/3; slot++ {
				line = fmt.Append(line, " ", slot)
			}
			err = errors.Join(err, s.commands(string(line)))
		}
	}
	for i, s := range servers {
		for _, other := range servers[:i] {
			err = errors.Join(err, s.commands(fmt.Sprint("CLUSTER MEET 127.0.0.1 ", other.port.Number)))
		}
	}
	for i, s := range servers {
		if err == nil {
			err = awaitInfo(s.run, s.port, "CLUSTER INFO", "cluster_state:ok")
		}
		if err == nil && i >= 3 {
			id, _ := command(servers[i-3].port, "CLUSTER MYID")
			err = errors.Join(s.commands("CLUSTER REPLICATE "+id), awaitInfo(s.run, s.port, "INFO replication", "master_link_status:up"))
		}
	}
	return err
}
