//go:build linux && deploy

package install

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	chart    = `"$CHECKOUT/deploy/helm/auditrelay"`
	required = chart + " --set image.repository=example/auditrelay,image.tag=1.2.0 --set-file config=config.yaml"
)

// everyValue turns on what the defaults leave off, but for the PodMonitor, whose type no bare cluster knows.
const everyValue = `
imagePullSecrets: [{name: pull}]
files: {Ad.avsc: "{}\n", ca.pem: "no final newline"}
envSecret: variables
filesSecret: files
env: [{name: PGAPPNAME, value: shop}]
args: [--only, "relay,enricher"]
serviceAccount: {name: "007", annotations: {example.com/role: reader}}
podAnnotations: {example.com/team: ads}
podLabels: {team: ads}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}]}}
priorityClassName: system-cluster-critical
`

// helmShell cannot reach the developer's own cluster.
func helmShell(t *testing.T, sh shell, config string) shell {
	writeFile(t, sh, "config.yaml", config)
	writeFile(t, sh, "every.yaml", everyValue)
	writeFile(t, sh, "kubeconfig", "")
	sh.env = slices.DeleteFunc(slices.Clone(sh.env), func(variable string) bool {
		return strings.HasPrefix(variable, "HELM_") || strings.HasPrefix(variable, "KUBE")
	})
	return sh.with("KUBECONFIG="+sh.dir+"/kubeconfig", "KUBECACHEDIR="+sh.dir+"/cache")
}

func TestDeployChartNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	sh := helmShell(t, newShell(t), "entities: {}")
	sh.run("helm lint --strict " + required + " --values every.yaml --set podMonitor.enabled=true")
	sh.want("helm template "+required+" --set podMonitor.enabled=true,podMonitor.labels.release=prometheus",
		"kind: PodMonitor", "\n    release: prometheus\n", "replicas: 2")
	sh.wantRefusal("helm template "+chart+" --set-file config=config.yaml", "image.repository is required")
	sh.wantRefusal("helm template "+required+" --set-file config=/dev/null", "add --set-file config=auditrelay.yaml")
	sh.wantRefusal("helm template "+required+" --set replicaCount=3", "replicaCount")
	sh.wantRefusal("helm template "+required+` --set 'files.auditrelay\.yaml=x'`, "auditrelay.yaml")
}

// This does the kubelet's part: it runs the rendered pod's arguments on its
// ConfigMap, and asks its probes before, in and after an outage.
func TestDeployChartProbesThroughAnOutage(t *testing.T) {
	t.Parallel()
	database := testenv.Postgres(t)
	r := rig.On(t, database.URL("postgres"))
	loadMarketplace(t, r)
	config := composeConfig(t, r)
	sh := helmShell(t, withBinary(t), config).with(serverVariables(r)...).with("AUDITRELAY_TOKEN=" + strings.Repeat("t", 32))

	var configMap struct{ Data map[string]string }
	must(t, yaml.Unmarshal([]byte(sh.run("helm template "+required+" --show-only templates/configmap.yaml")), &configMap))
	if got := configMap.Data["auditrelay.yaml"]; got != config {
		t.Fatalf("the config became:\n%s", got)
	}
	writeFile(t, sh, "auditrelay.yaml", config)

	type probe struct {
		Get struct{ Path string } `yaml:"httpGet"`
	}
	type container struct {
		Args      []string
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
	}
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	must(t, yaml.Unmarshal([]byte(sh.run("helm template "+required+" --show-only templates/deployment.yaml")), &deployment))
	c := deployment.Spec.Template.Spec.Containers[0]

	sh.run("./auditrelay triggers install")
	var pods []string
	for range 2 {
		address := freeAddress(t)
		sh.start("exec ./auditrelay " + replace(t, strings.Join(c.Args, " "), ":9480", address))
		pods = append(pods, "http://"+address)
	}
	want := func(readiness int) {
		for _, pod := range pods {
			awaitStatus(t, pod+c.Readiness.Get.Path, readiness)
			awaitStatus(t, pod+c.Liveness.Get.Path, http.StatusOK)
			awaitStatus(t, pod+"/metrics", http.StatusOK)
		}
	}
	want(http.StatusOK)
	must(t, database.Crash())
	want(http.StatusServiceUnavailable)
	must(t, database.Restart(t.Context()))
	want(http.StatusOK)
}

// The API server validates every object, and warns of a pod that is not "restricted".
func TestDeployChartOnAnAPIServer(t *testing.T) {
	t.Parallel()
	sh := helmShell(t, newShell(t), "entities: {}\n")
	api := startAPIServer(t, sh)
	upgrade := func(args, strategy string) {
		t.Helper()
		if _, stderr, err := sh.try("helm upgrade --install shop " + required + " " + args); err != nil || stderr != "" {
			t.Fatalf("helm upgrade %s: %v\n%s", args, err, stderr)
		}
		sh.want(api+"/apis/apps/v1/namespaces/default/deployments/shop-auditrelay", `"type": "`+strategy+`"`)
	}
	upgrade("", "RollingUpdate")
	upgrade("--set image.tag=1.3.0,strategy=Recreate", "Recreate")
	writeFile(t, sh, "config.yaml", "entities: {ad: {table: ad}}\n")
	upgrade("--values every.yaml", "RollingUpdate")

	if _, stderr, _ := sh.try("helm upgrade shop " + required + " --set podSecurityContext.runAsNonRoot=false"); !strings.Contains(stderr, "would violate PodSecurity") {
		t.Errorf("the server does not check pods: %s", stderr)
	}
	sh.run("helm uninstall shop")
}

// startAPIServer fills in the shell's kubeconfig, and returns a curl command that takes a path.
func startAPIServer(t *testing.T, sh shell) string {
	etcd, peer := "http://"+freeAddress(t), "http://"+freeAddress(t)
	server := url.URL{Scheme: "https", Host: freeAddress(t)}
	token := testenv.Name(t)
	writeFile(t, sh, "tokens", token+",admin,admin,system:masters\n")
	writeFile(t, sh, "admission.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration, defaults: {warn: restricted}}`)
	writeFile(t, sh, "kubeconfig", `
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "`+server.String()+`", certificate-authority: certs/apiserver.crt}}]
users: [{name: test, user: {token: `+token+`}}]`)
	sh.run("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key")

	sh.start("exec etcd --data-dir etcd --listen-client-urls " + etcd + " --advertise-client-urls " + etcd + " --listen-peer-urls " + peer +
		" --initial-advertise-peer-urls " + peer + " --initial-cluster default=" + peer)
	sh.start("exec kube-apiserver --etcd-servers " + etcd + " --bind-address 127.0.0.1 --secure-port " + server.Port() +
		" --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens" +
		" --admission-control-config-file admission.yaml --service-account-issuer test" +
		" --service-account-key-file accounts.key --service-account-signing-key-file accounts.key")
	curl := "curl --silent --show-error --fail --noproxy '*' --cacert certs/apiserver.crt --oauth2-bearer " + token + " " + server.String()
	testenv.Eventually(t, "the API server", func() error {
		return sh.succeeds(curl + "/readyz && " + curl + "/api/v1/namespaces/default")
	})
	return curl
}
